"""Names that HTML, mathtext, rich or a spreadsheet would act on stay text, wherever they appear."""

import csv
import html
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from PIL import Image

from semlink.testbed.catalogue import EXAMPLE_CAPTURE

NAME = "=<i>$x$[b]:ok:"  # short enough for every caption
CLASSES = NAME, "@<i>\"'"
SMALL = "shape = { symbols = 2, hidden = 8, head = 8 }, k = [8, 8], epochs = 1"
SWEEP = "sweep = { k = 8, snr_db = 20 }"


@pytest.fixture
def check(semlink, monkeypatch):
    """Runs a command, and returns the kinds of place where the name stood unchanged."""
    drawn, save, draw = [], Figure.savefig, RendererAgg.draw_text

    def draw_text(self, context, x, y, text, font, angle, ismath=False, mtext=None):
        drawn.append((text, ismath))
        draw(self, context, x, y, text, font, angle, ismath, mtext)

    monkeypatch.setattr(RendererAgg, "draw_text", draw_text)
    monkeypatch.setattr(Figure, "savefig", lambda self, file, **_: save(self, file, dpi=20))

    def call(*arguments, out):
        drawn.clear()
        status, output, errors = semlink(*arguments)
        assert status == 0, errors
        pages = "".join(page.read_text() for page in Path(out).rglob("*.html"))
        cells = [
            cell
            for table in Path(out).rglob("*.csv")
            for line in csv.reader(table.read_text().splitlines())
            for cell in line
        ]
        assert "<i>" not in pages
        assert not any(cell.startswith(("=", "@")) for cell in cells)
        assert not any(ismath for _, ismath in drawn)
        texts = {
            "terminal": [output],
            "page": [html.unescape(pages)],
            "figure": [text for text, _ in drawn],
            "csv": cells,
        }
        assert not any("🆗" in text or "=<i>$x$:" in text for text in (output, errors))
        return {place for place, own in texts.items() if any(NAME in text for text in own)}

    return call


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def files(data, coder=SMALL):
    """A model, its data, an experiment and its scheme, all of that name."""
    table = f"data = {{ source = 'data/{NAME}'{data} }}"
    Path("train.toml").write_text(
        f"out = '{NAME}'\n{table}\nencoder.model = 'fashion-mnist'\ncoder = {{ {coder} }}"
    )
    scheme = f"scheme = [{{ kind = 'scgir', model = '{NAME}', name = '{NAME}' }}]"
    Path(f"{NAME}.toml").write_text(f"{table}\n{SWEEP}\n{scheme}")


def pictures(folder, level):
    for label, name in enumerate(CLASSES):
        for number in range(16):
            picture = np.full((28, 28), level + 100 * label + number, np.uint8)
            save(Path("data", NAME, folder, name, f"{NAME}{number}.png"), picture)


def test_in_training_a_run_and_a_comparison(check):
    pictures("train", 0)
    pictures("test", 10)
    files("", f"{SMALL}, copies = 0")
    assert check("train", "train.toml", out=NAME) == {"terminal", "page", "figure"}
    run = f"runs/{NAME}"
    assert len(check("run", f"{NAME}.toml", "--out", run, out=run)) == 4
    assert check("report", run, run, out="report") == {"page", "figure"}


def test_in_domains(check):
    pictures("a", 0)
    pictures("b", 10)
    files(", domain = 'each'", f"{SMALL}, copies = 0")
    check("train", "train.toml", out=NAME)
    assert len(check("run", f"{NAME}.toml", "--out", "r", out="r")) == 4
    assert NAME in Path("r/domains.csv").read_text()


def test_in_segmentation(check):
    folder, mask = Path("data", NAME), np.eye(2, dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    for number in range(12):
        part = "train" if number < 10 else "test"
        save(folder / part / f"{NAME}{number}.png", 200 * mask)
        save(folder / f"{part}annot" / f"{NAME}{number}.png", mask)
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    files("")
    assert check("train", "train.toml", out=NAME) == {"terminal", "page", "figure"}
    assert len(check("run", f"{NAME}.toml", "--out", "r", out="r")) == 4
    assert f",'{NAME}," in Path("r/iou.csv").read_text()


def test_in_a_scheduled_run(check):
    scheme = f"scheme = [{{ kind = 'scgir', model = 'fashion-mnist', name = '{NAME}' }}]"
    Path(f"{NAME}.toml").write_text(
        f"data.limit = 32\nsweep = {{ k = [8, 32], snr_db = [-5, 20] }}\n{scheme}\n[scheduler]\n"
        "table = 'fashion-mnist'\ntarget_accuracy = 0.8\nframes = 3\nframe_images = 8\nupdates = 2"
    )
    assert check("run", f"{NAME}.toml", "--out", "r", out="r") == {"terminal", "page", "csv"}


def test_in_an_inspection(check):
    metadata = json.loads((EXAMPLE_CAPTURE / "capture.sigmf-meta").read_text())
    metadata["global"]["core:description"] = NAME
    Path(f"{NAME}.sigmf-meta").write_text(json.dumps(metadata))
    shutil.copy(EXAMPLE_CAPTURE / "capture.sigmf-data", f"{NAME}.sigmf-data")
    assert check("inspect", f"{NAME}.sigmf-meta", "--out", "r", out="r") == {"terminal", "page"}
