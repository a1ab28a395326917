"""How well a trace stands for its radio, and what fine-tuning on it gains.

    python benchmarks/trace.py [data.source=FOLDER]

The baseline is recorded on a software radio with strong echoes. SC-GIR is then run on that radio
and on the trace, before and after it is fine-tuned on the trace's other frames.
"""

import sys
import tempfile
from pathlib import Path

from semlink.testbed import load_experiment, run, train

DATA = ["data.source=fashion-mnist", *sys.argv[1:]]
RADIO = "kind = 'software', impairments.echoes = [[2.5, -2], [7, -5]]"
TUNING = """
out = "tuned"
data.limit = 30000
encoder.model = "fashion-mnist"

[coder]
model = "fashion-mnist"
links = [{ kind = "trace", capture = "recorded" }]
k = [2, 32]
snr_db = [0, 10]
learning_rate = 2e-4
epochs = 2
copies = 0
"""


def accuracies(out: Path, link: str, scheme: str, k: str = "[4, 32]") -> dict[str, float]:
    settings = [f"link={{ {link} }}", f"scheme=[{{ {scheme} }}]", f"sweep.k={k}"]
    rows = run(
        load_experiment(None, [*DATA, "data.limit=10000", "sweep.snr_db=[0, 10]", *settings]), out
    ).rows
    return {f"k = {row.k}, {row.snr_db:g} dB": round(100 * row.accuracy, 1) for row in rows}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        baseline = "kind = 'bpg', model = 'fashion-mnist', pairs = ['4qam 1/2']"
        accuracies(folder / "recorded", f"{RADIO}, record = true", baseline, "16")
        (folder / "tune.toml").write_text(TUNING)
        tuned = train(folder / "tune.toml", DATA).folder
        links = {"radio": RADIO, "trace": f"kind = 'trace', capture = '{folder / 'recorded'}'"}
        for model in ("fashion-mnist", tuned):
            for kind, link in links.items():
                label = f"{Path(model).name} on the {kind}"
                print(label, accuracies(folder / label, link, f"kind = 'scgir', model = '{model}'"))
