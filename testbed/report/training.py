"""The training report: the paper's diagnostics (Figures 7 to 11), from models' cards."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from semlink.semantic.card import CoderPart, EncoderPart, Model, Part, PartName, RivalPart
from semlink.semantic.training.recipe import validation_snr_db
from semlink.testbed.report.names import PAGE
from semlink.testbed.report.page import embed, render
from semlink.testbed.report.style import COLOURS, WIDTH_IN, look, styled
from semlink.testbed.report.wording import folder_names

_TITLES = {
    "relative_loss": "Eq. 10, relative to the first epoch",
    "loss": "Training loss",
    "cosine": "Cosine similarity of the two views",
    "probe_accuracy": "Nearest-neighbour accuracy",
    "latent_error": "Squared error of the latent",
    "miou": "Mean IoU at that point",
    "accuracy": "Accuracy, clean",
    "accuracy_bpg": "Accuracy, BPG",
}
_SETTINGS = {"off_diagonal_weight": "λ", "learning_rate": "rate", "batch_size": "batch"}
_MATRICES_A_LINE = 6


def write_training_report(models: Sequence[Model], folder: Path) -> Path:
    """Write the page and its figures. A part that several models share is drawn once."""
    names = folder_names([model.folder for model in models])
    plots, cards = {}, []
    with styled():
        for kind in get_args(PartName):
            parts: dict[str, Any] = {}
            for name, model in zip(names, models, strict=True):
                part = getattr(model.card, kind)
                if part and all(part.sha256 != other.sha256 for other in parts.values()):
                    parts[name] = part
                    cards += _cards(name, kind, part)
            trained = _labelled({name: part for name, part in parts.items() if part.history})
            if trained:
                plots[kind] = embed(_histories(trained), folder, kind)
            if trained and kind == "encoder":
                plots["correlation"] = embed(_correlations(trained), folder, "correlation")
    title = ", ".join(names) if len(names) <= 4 else f"{len(names)} models"
    return render("training.html", folder / PAGE, title=title, plots=plots, cards=cards)


def _labelled(parts: dict[str, Any]) -> dict[str, Any]:
    """Add to each name the settings in which the parts differ."""
    differing = [key for key in _SETTINGS if len({p.recipe.get(key) for p in parts.values()}) > 1]
    labelled = {}
    for name, part in parts.items():
        words = [f"{_SETTINGS[key]} {part.recipe[key]:g}" for key in differing]
        if isinstance(part, EncoderPart) and part.teacher:
            words.append("teacher")
        labelled[f"{name}\n{', '.join(words)}".strip()] = part
    return labelled


def _series(part: Part) -> dict[str, list[float]]:
    series = {key: [row[key] for row in part.history] for key in part.history[0] if key != "epoch"}
    if isinstance(part, CoderPart | RivalPart):
        point = f" at {validation_snr_db(*part.recipe['snr_db']):g} dB, k = "
        return {
            key.replace("accuracy_k", f"Accuracy{point}").replace("psnr_db_k", f"PSNR{point}"): row
            for key, row in series.items()
        }
    if isinstance(part, EncoderPart):
        losses = series.pop("loss")
        return {"relative_loss": [loss / (losses[0] or 1) for loss in losses]} | series
    return series


def _histories(parts: dict[str, Part]) -> Figure:
    series = {label: _series(part) for label, part in parts.items()}
    keys = list(dict.fromkeys(key for own in series.values() for key in own))
    lines = math.ceil(len(keys) / 3)
    figure = Figure((WIDTH_IN, 0.3 + 2 * lines + 0.3 * math.ceil(len(parts) / 4)))
    looks = [look(n, n // len(COLOURS)) for n in range(len(parts))]
    for number, key in enumerate(keys):
        panel = figure.add_subplot(lines, math.ceil(len(keys) / lines), number + 1)
        for own, style in zip(series.values(), looks, strict=True):
            values = own.get(key, [])
            panel.plot(range(1, len(values) + 1), values, markersize=2, **style)
        panel.set_title(_TITLES.get(key, key))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supxlabel("Epoch")
    handles = [Line2D([], [], label=a, **b) for a, b in zip(series, looks, strict=True)]
    figure.legend(handles=handles, loc="outside upper center", ncols=4)
    return figure


def _correlations(encoders: dict[str, EncoderPart]) -> Figure:
    cells = [
        (f"{label}\n{when}", matrix)
        for label, part in encoders.items()
        for when, matrix in part.correlation.items()
    ]
    lines, columns = math.ceil(len(cells) / _MATRICES_A_LINE), min(len(cells), _MATRICES_A_LINE)
    figure = Figure((min(WIDTH_IN, 0.6 + 1.5 * columns), (1.9 if columns < 6 else 1.55) * lines))
    for number, (title, matrix) in enumerate(cells):
        panel = figure.add_subplot(lines, columns, number + 1)
        shown = panel.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1, interpolation="none")
        panel.set_title(title, size=6.5)
        panel.set(xticks=[], yticks=[])
    figure.colorbar(shown, ax=figure.axes, ticks=[-1, 0, 1], shrink=0.8 / lines)
    return figure


def _cards(model: str, kind: str, part: Part) -> list[dict[str, str]]:
    labels = "used" if part.labels_used else "not used"
    if isinstance(part, CoderPart) and not part.labels_used:
        labels = "used by the task head only"
    teacher = getattr(part, "teacher", None)
    own = {
        "name": f"{model}: {kind}",
        "Data": part.data + (f"; outside data through {teacher.name}" if teacher else ""),
        "Labels": labels,
        "Command": part.command,
        "Time": f"{part.training_s / 60:.1f} minutes on {part.hardware}"
        + ", besides the teacher's pass" * bool(teacher and isinstance(part, EncoderPart)),
        "recipe": json.dumps(part.recipe, indent=1),
    }
    start = getattr(part, "start", None)
    return [own, *(_cards(model, f"{kind}'s start", start) if start else [])]
