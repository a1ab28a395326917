"""A picture to k symbols and back, with one set of weights for every k and SNR."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.symbols import pair, unit_power
from semlink.semantic.rivals.dct import to_planes, to_spectrum
from semlink.semantic.rivals.halves import STRIDE, Half, layers
from semlink.semantic.rivals.shapes import RivalShape
from semlink.semantic.scgir.coder import hats

_SNR_KNOTS = 12  # -20, -15 ... 35 dB


class Autoencoder(nn.Module):
    """The encoder's planes are paired into complex ones, whose cosine coefficients are sent plane
    by plane, the lowest frequencies first, until k is spent.

    The transform is orthonormal, so whole planes meet the noise that they would without it, and a
    part of a plane still covers the whole picture. The sender knows k and nothing of the channel.
    """

    def __init__(
        self, shape: RivalShape, image_shape: tuple[int, int, int], highest_k: int
    ) -> None:
        super().__init__()
        colours, self.height, self.width = image_shape
        self.grid = math.ceil(self.height / STRIDE), math.ceil(self.width / STRIDE)
        self.planes = 2 * math.ceil(highest_k / math.prod(self.grid))
        self.symbols = highest_k
        self._knots = (highest_k - 1).bit_length() + 1  # k = 1, 2, 4 ...
        encoder, decoder = layers(shape, colours, self.planes, self.grid)
        self.encoder = Half(encoder, self._knots)
        self.decoder = Half(decoder, self._knots + _SNR_KNOTS)
        self.log_gain = nn.Parameter(torch.zeros(self._knots, highest_k))
        self.log_prior = nn.Parameter(torch.zeros(self._knots, highest_k))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def rate_features(self, k: Tensor) -> Tensor:
        return hats(k.float().log2(), self._knots)

    def centred(self, pictures: Tensor) -> Tensor:
        """The encoder's input: zero for mid-grey, with sides that the stride divides."""
        margins = 0, -self.width % STRIDE, 0, -self.height % STRIDE
        return 4 * (F.pad(pictures, margins, "replicate") if any(margins) else pictures) - 2

    def send(self, pictures: Tensor, k: Tensor) -> Tensor:
        """Float pictures in [0, 1] to complex64 `[images, symbols]` of unit mean power.

        Only each row's first k are to be sent, and they have unit power too. The rest are ones.
        """
        rate = self.rate_features(k)
        planes = self.encoder(self.centred(pictures), rate)
        with torch.autocast(pictures.device.type, enabled=False):
            reals = to_spectrum(planes.float()).unflatten(1, (-1, 2)).mT.flatten(1)
            used = self._used(k)
            gain = (rate @ self.log_gain).exp() * used
            symbols = unit_power(pair(reals[:, : 2 * self.symbols]) * gain)
            # As reals, since there is no choosing among complex tensors on the way to ONNX.
            reals = torch.view_as_real(symbols * (k[:, None] / self.symbols).sqrt())
            one = reals.new_tensor([1, 0])
            return torch.view_as_complex(torch.where(used[..., None], reals, one))

    def receive(self, symbols: Tensor, variance: Tensor, k: Tensor) -> Tensor:
        """Equalised symbols and their noise variances, both `[images, symbols]`, of which each
        row's first k count, to float32 pictures in [0, 1]."""
        rate = self.rate_features(k)
        with torch.autocast(symbols.device.type, enabled=False):
            used, variance = self._used(k), variance.clamp(1e-6, 1e6)
            # A Wiener filter, with each symbol's power learned.
            shrink = (rate @ self.log_prior - variance.log()).sigmoid() * used
            reals = torch.view_as_real(symbols) * shrink[..., None]
            cells = math.prod(self.grid)
            reals = F.pad(reals, (0, 0, 0, -self.symbols % cells)).unflatten(1, (-1, cells))
            planes = to_planes(reals.mT.flatten(1, 2), *self.grid)
            # The SNR of a flat channel that would leave the same mean squared error.
            error = (variance / (1 + variance) * used).sum(1) / k
            snr_db = 10 * (1 / error - 1).clamp(min=1e-6).log10()
            conditions = torch.cat([rate, hats((snr_db + 20) / 5, _SNR_KNOTS)], 1)
        logits: Tensor = self.decoder(planes, conditions)
        return logits[..., : self.height, : self.width].float().sigmoid()

    def _used(self, k: Tensor) -> Tensor:
        return torch.arange(self.symbols, device=k.device) < k[:, None]
