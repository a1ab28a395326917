"""Any link as a layer of one's own network, or as the channel of a Sionna model."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from semlink.phy.errors import InputError
from semlink.phy.fading import FadingLink
from semlink.phy.frameworks import is_tensorflow
from semlink.phy.link import equalise
from semlink.phy.symbols import pair, power, unit_power, unpair


class LinkLayer(nn.Module):
    """Sends each row of reals `[rows, ...]` as m symbols of unit power, and equalises them.

    The result has the same shape and type. Each row meets a new channel, any pilots are sent on top
    of the m symbols, and a lost row is 0.
    """

    def __init__(self, link: FadingLink, snr_db: float) -> None:
        super().__init__()
        self.link, self.snr_db = link, snr_db

    def forward(self, reals: Tensor, snr_db: float | Tensor | None = None) -> Tensor:
        if foreign := is_tensorflow(reals):
            from semlink.phy.tensorflow_bridge import flat, like
        if len(reals.shape) < 2:
            raise InputError(f"a link needs a row for each image, not {list(reals.shape)}")
        symbols = unit_power(pair(flat(reals) if foreign else reals.flatten(1)))
        k = self.link.settings.channel_uses(symbols.shape[-1])
        reception = self.link.transmit(symbols, self.snr_db if snr_db is None else snr_db, k=k)
        heard = unpair(equalise(reception)[0])
        return like(heard, reals) if foreign else heard.reshape(reals.shape).to(reals.dtype)


class SionnaChannel(nn.Module):
    """Stands in for `sionna.phy.channel.AWGN`: `channel(x, no)` gives x with noise.

    x is complex, of any shape and power. Each index of its first axis is one row of the link, and
    meets one channel, which is equalised. `no` is the noise variance before that, as one number or
    one for each row. With `return_variance`, it also gives the variance that is left on each
    symbol, which a demapper needs in place of `no` if the link fades or is a radio.
    """

    def __init__(self, link: FadingLink, return_variance: bool = False) -> None:
        super().__init__()
        self.link, self.return_variance = link, return_variance

    def forward(self, x: Tensor, no: float | Tensor) -> Any:
        if is_tensorflow(x):
            from semlink.phy.tensorflow_bridge import through

            y, variance = through(self._carry, x, no, [(None, x.shape)])
        else:
            y, variance = self._carry(x, torch.as_tensor(no, device=x.device))
        return (y, variance) if self.return_variance else y

    def _carry(self, x: Tensor, no: Tensor) -> tuple[Tensor, Tensor]:
        if not x.is_complex() or not x.numel():
            raise InputError(f"x must be complex symbols, not {x.dtype} {list(x.shape)}")
        rows = x.reshape(len(x) if x.ndim > 1 else 1, -1).to(torch.complex64)
        if no.shape[:1] not in ((), (1,), (len(rows),)) or no.shape[1:].numel() > 1:
            raise InputError(
                f"no must be one number, or one for each of {len(rows)} rows, not {list(no.shape)}"
            )
        if not (no.isfinite() & (no > 0)).all():
            raise InputError("no must be finite and above 0")
        mean = power(rows.detach()).mean().item()
        if not math.isfinite(mean):
            raise InputError("x holds NaN or infinity")
        # In whole decibels, so that a radio need not find its gains anew for each batch.
        level_db = round(10 * math.log10(mean)) if mean else 0
        scale, k = 10 ** (level_db / 20), self.link.settings.channel_uses(rows.shape[1])
        snr_db = level_db - 10 * no.detach().flatten().log10()
        y, variance = equalise(self.link.carry(rows / scale, snr_db, k=k))
        return (
            (y * scale).reshape(x.shape).to(x.dtype),
            (variance * scale**2).reshape(x.shape).to(x.real.dtype),
        )
