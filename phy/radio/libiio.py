"""Loads pyadi-iio, and says what to install if it or libiio is missing or of the wrong version."""

from importlib.metadata import version
from typing import Any

from semlink.phy.errors import InputError

_INSTALL = (
    "install libiio 0.24 to 0.26 (Debian and Ubuntu: apt install libiio0; conda: conda install "
    "-c conda-forge 'libiio<1'), then pip install pyadi-iio 'pylibiio>=0.25,<1'"
)


def load() -> tuple[Any, Any]:
    """The modules `adi` and `iio`."""
    try:
        import iio
    except (ImportError, OSError, AttributeError, TypeError) as error:
        raise InputError(f"libiio cannot be loaded ({error}); {_INSTALL}") from None
    if iio.version[0] != 0 or not hasattr(iio.Buffer, "refill"):
        # Version 1 sends a quarter of a cyclic buffer, and goes on after the buffer is destroyed.
        raise InputError(f"libiio 1 and pylibiio 1 do not work with pyadi-iio; {_INSTALL}")
    import adi

    return adi, iio


def versions() -> dict[str, str]:
    _, iio = load()
    packages = {name: version(name) for name in ("pyadi-iio", "pylibiio")}
    return {"libiio": "{}.{}".format(*iio.version), **packages}
