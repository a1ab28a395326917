import numpy as np
import pytest
import torch

from semlink.phy.qam import Qam, axes
from semlink.phy.rescale import Rescaler

BLOCKS = 1000


def scale_errors(m, k, snr_db):
    """The mean square error of the scale when it is taken as 1, and when it is estimated."""
    generator = torch.Generator().manual_seed(0)
    qam, variance = Qam(m), torch.tensor(10 ** (-snr_db / 10))
    sent = qam.map(torch.randint(2, (BLOCKS, k * m), generator=generator))
    scale = sent.abs().square().mean(1, keepdim=True).rsqrt()
    noise = torch.randn(BLOCKS, k, dtype=torch.complex64, generator=generator)
    values, weights = axes(scale * sent + variance.sqrt() * noise, variance)
    rescaled, _ = Rescaler(qam.levels, k)(values, weights)
    estimate = np.linalg.norm(values, axis=1) / np.linalg.norm(rescaled, axis=1)
    return [np.mean((guess - scale.numpy().ravel()) ** 2) for guess in (1, estimate)]


@pytest.mark.parametrize(
    ("m", "k", "snr_db"), [(4, 78, 12), (6, 78, 17), (8, 78, 25), (8, 307, 22)]
)
def test_the_error_left_is_under_3_percent_of_the_noise(m, k, snr_db):
    ignored, estimated = scale_errors(m, k, snr_db)
    assert estimated < ignored
    assert estimated < 0.03 * 10 ** (-snr_db / 10)


@pytest.mark.parametrize("m", [4, 6, 8])
def test_estimating_does_no_harm_in_heavy_noise(m):
    ignored, estimated = scale_errors(m, 78, 0)
    assert estimated < ignored * (1 + 1 / BLOCKS**0.5)
