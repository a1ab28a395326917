"""The paper's training diagnostics (Figures 7 to 11), from short trainings.

    python examples/diagnostics.py [KEY=VALUE ...]

Each KEY=VALUE changes diagnostics.toml, as in data.source=FOLDER or encoder.epochs=100.
"""

import sys
from pathlib import Path

from semlink.testbed import compare, train
from semlink.testbed.terminal import showing_progress

FILE = Path(__file__).with_suffix(".toml")
OUT = Path("models/diagnostics")

ENCODERS = {
    "paper-lambda": [],
    "small-lambda": ["encoder.off_diagonal_weight=5e-5"],
    "large-lambda": ["encoder.off_diagonal_weight=5e-3"],
    "transfer": ["encoder.teacher={}"],
}
HEADS = {
    "head": [],
    "head-faster": ["coder.learning_rate=1e-2"],
    "head-slower": ["coder.learning_rate=1e-4"],
    "head-small-batch": ["coder.batch_size=64"],
    "head-large-batch": ["coder.batch_size=512"],
}
BORROW = f"encoder={{ model = '{OUT / 'transfer'}' }}"

models = []
for name, changes in (ENCODERS | HEADS).items():
    settings = [*sys.argv[1:], f"out={OUT / name}", *changes, *([BORROW] if name in HEADS else [])]
    with showing_progress() as progress:
        model = train(FILE, settings, only=None if name in HEADS else "encoder", progress=progress)
    models.append(model.folder)
print(compare(models, OUT / "report", overwrite=True))
