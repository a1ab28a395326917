"""The example files that come with the package."""

from importlib.resources import files
from pathlib import Path

from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes
from semlink.testbed.catalogue import BUNDLED


def copy_examples(folder: str | Path) -> list[Path]:
    """Write them, and the bundled experiment as `demo.toml`. No file is replaced."""
    contents = {
        Path(folder, file.name): file.read_bytes()
        for file in (*files("semlink.examples").iterdir(), BUNDLED / "demo.toml")
        if file.name.endswith((".toml", ".py")) and not file.name.startswith("_")
    }
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists and differs from the example; choose another folder")
    for path, content in contents.items():
        if not path.exists():
            write_bytes(path, content)
    return sorted(contents)
