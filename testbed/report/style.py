"""The look of figures, and saving them for a paper."""

import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from semlink.phy.files import write_bytes

WIDTH_IN = 7.16  # both columns of an IEEE paper
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv<>PX"
_DASHES = ("-", "--", ":", "-.")

_STYLE: dict[str, Any] = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 8,
    "figure.constrained_layout.use": True,
    "figure.labelsize": 8,
    "font.size": 8,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # users' names stay text
}


def styled() -> AbstractContextManager[None]:
    """Make and save figures in here."""
    return matplotlib.style.context(["default", _STYLE])


def look(index: int, group: int = 0) -> dict[str, Any]:
    """A curve's colour and marker by its index, and its dashes by its group."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[group % len(_DASHES)],
    }


def save(figure: Figure, folder: Path, name: str) -> bytes:
    """Write `figures/NAME.png` and `.pdf`, and return the PNG."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=300, pil_kwargs={"compress_level": 3})
    figure.set_layout_engine("none")  # the layout is settled, and is the slow part
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_bytes(folder / "figures" / f"{name}.png", png.getvalue())
    write_bytes(folder / "figures" / f"{name}.pdf", pdf.getvalue())
    return png.getvalue()
