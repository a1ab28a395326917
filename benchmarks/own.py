"""A user's own scheme and layers, beside the loop that they would write on Sionna's blocks."""

from collections.abc import Iterator
from pathlib import Path

import torch
from inputs import SNRS_DB, cifar10, run_job, stored
from measure import Job
from torch import Tensor, nn

from semlink.phy import LinkLayer, Reception, equalise, pair, unit_power, unpair
from semlink.phy.sionna_state import isolated
from semlink.testbed import open_link

with isolated():
    from sionna.phy.channel import AWGN, GenerateFlatFadingChannel

K = 256


class Small(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in [(3, 64), (64, 128), (128, 32)]:
            layers += [nn.Conv2d(before, after, 5, 2, 2), nn.GELU()]
        self.encoder = nn.Sequential(*layers, nn.Flatten())
        self.decoder = nn.Sequential(nn.Linear(2 * K, 256), nn.GELU(), nn.Linear(256, 10))

    def encode(self, images: Tensor, k: int) -> Tensor:
        return unit_power(pair(self.encoder(images / 255)))

    def decode(self, reception: Reception) -> Tensor:
        return self.decoder(unpair(equalise(reception)[0]))


class Plain(nn.Module):
    """What `LinkLayer` does on Rayleigh fading."""

    def __init__(self) -> None:
        super().__init__()
        self.awgn, self.fading = AWGN(), GenerateFlatFadingChannel(1, 1)

    def forward(self, reals: Tensor, snr_db: float = 10) -> Tensor:
        symbols = torch.view_as_complex(reals.unflatten(1, (-1, 2)))
        symbols = symbols / symbols.abs().square().mean(1, keepdim=True).sqrt()
        gains = self.fading(len(reals))[:, 0]
        heard = self.awgn(gains * symbols, 10 ** (-snr_db / 10))
        return torch.view_as_real(heard / gains).flatten(1)


def own(folder: Path, large: bool) -> Iterator[Job]:
    count, network, channel = 10_000 if large else 1000, Small().eval(), Plain()
    images = torch.from_numpy(cifar10(count)[0])

    @torch.no_grad()
    def plain() -> None:
        """The whole model at each SNR, with no checks and no report."""
        for snr_db in SNRS_DB:
            for batch in images.split(500):
                network.decoder(channel(network.encoder(batch / 255), snr_db)).argmax(1)

    scheme = f"scheme=[{{ kind = 'own:Small', folder = '{Path(__file__).parent}' }}]"
    yield run_job(
        f"An own scheme, {count:,} images, 11 SNRs",
        folder,
        [stored(folder, count), scheme, f"sweep={{ k = {K}, snr_db = {SNRS_DB} }}"],
        peer=plain,
        peer_name="a loop on Sionna's blocks",
    )


def layer(folder: Path, large: bool) -> Iterator[Job]:
    rows, k = (1024, 1024) if large else (64, 32)
    reals = torch.randn(rows, 2 * k, requires_grad=True)

    def steps(channel: nn.Module) -> None:
        for _ in range(100):
            channel(reals).square().sum().backward()

    ours, plain = LinkLayer(open_link(), snr_db=10), Plain()
    name = f"`LinkLayer`, 100 steps with gradients, {rows:,} rows, k = {k:,}"
    yield Job(name, lambda: steps(ours), (), lambda: steps(plain), "Sionna's blocks", repeat=True)
