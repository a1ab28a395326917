"""A GPU gives the CPU's results, to rounding. Skipped where there is none."""

import numpy as np
import pytest
import torch

from semlink.phy import SimulatedLink, SimulatedSettings, pair, unit_power
from semlink.testbed import load_experiment, run, train

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
    pytest.mark.usefixtures("no_report"),
]

RECIPE = """
out = "model"
device = "cuda"
data = { source = "data.npz", validation = 500 }
[encoder]
backbone = { kind = "compact", widths = [32, 32, 64] }
projector = [64]
epochs = 4
first_view = { min_area = 0.5, flip = 0.5 }
[coder]
shape = { symbols = 16, hidden = 64, head = 64 }
links = [{ channel = "rayleigh" }, { channel = "tdl-a", csi = "pilot" }]
batch_size = 128
epochs = 6
learning_rate = 1e-2
[classifier]
from_encoder = true
epochs = 10
copies = 1
"""


@pytest.mark.parametrize(
    "link", [{"channel": "rayleigh-fast"}, {"channel": "tdl-c", "csi": "pilot"}], ids=str
)
def test_the_link_draws_alike_and_keeps_to_the_gpu(link):
    link = SimulatedLink(SimulatedSettings(**link))
    reals = torch.randn(70, 2 * link.payload_symbols(100), generator=torch.Generator())
    cpu, gpu = (
        link.transmit(unit_power(pair(reals)).to(device), 5, k=100, first_image=3)
        for device in ("cpu", "cuda")
    )
    assert gpu.symbols.is_cuda
    torch.testing.assert_close(vars(gpu.to("cpu")), vars(cpu), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["simulated", "software"])
def test_a_run_predicts_what_it_does_on_the_cpu(tmp_path, kind):
    settings = ["data.limit=100", "sweep={ k = 78, snr_db = [3, 12] }", f"link.kind={kind}"]
    settings.append("scheme.1.pairs=['4qam 1/2']")
    cpu, gpu = (
        run(load_experiment(None, [*settings, more]), tmp_path / more)
        for more in ("scheme.1.decoder=sionna", "device=cuda")
    )
    first, second = (np.load(one.folder / "predictions.npz")["labels"] for one in (cpu, gpu))
    assert (first == second).mean() >= 0.99
    assert gpu.rows[-1].decoder == "sionna"
    assert gpu.rows[-1].accuracy > 0.5


def test_training_learns_in_mixed_precision(tmp_path, sample):
    images, labels = sample.images[:, 0].numpy(), sample.labels.numpy()
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels)
    (tmp_path / "train.toml").write_text(RECIPE)
    card = train(tmp_path / "train.toml").card
    assert card.encoder.hardware == f"{torch.cuda.get_device_name()}, bfloat16"
    assert card.coder.history[-1]["accuracy_k78"] > 0.5
    assert card.classifier.history[-1]["accuracy"] > 0.6
