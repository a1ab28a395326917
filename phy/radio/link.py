"""The link over frames: on radios, or played back from a capture."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.fading import FadingLink
from semlink.phy.link import Reception
from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header, Samples
from semlink.phy.radio.device import Radio
from semlink.phy.radio.frame import Frame
from semlink.phy.radio.settings import RadioSettings

Carrier = Callable[[Header, Samples | None], Frame]
"""Takes one frame's symbols `[images, k]` across; given None, looks up what arrived of them."""


def headers(first: Header) -> list[Header]:
    """Split a run of images into frames, numbered on from `first`'s."""
    most = layout.images_per_frame(first.k)
    return [
        first._replace(
            number=first.number + index,
            first_image=first.first_image + begin,
            images=min(most, first.images - begin),
        )
        for index, begin in enumerate(range(0, first.images, most))
    ]


class RadioLink(FadingLink):
    """Packs images into frames, and each frame is sent once.

    `experiment` is the tag in their headers, and `radio` is closed with the link. The gradient is
    that of a linear channel with the gains that the receiver estimated.
    """

    settings: RadioSettings

    def __init__(
        self,
        settings: RadioSettings,
        carrier: Carrier,
        seed: int = 0,
        experiment: int = 0,
        radio: Radio | None = None,
    ) -> None:
        super().__init__(settings, seed)
        self.carrier, self.experiment, self.radio = carrier, experiment, radio
        self.next_frame, self._closed = 0, False
        self.frames: list[Frame] = []
        """Those of the last call."""
        self.on_frame: Callable[[Frame, Samples | None], None] = lambda frame, sent: None
        """Called as each frame is done, with the symbols that it carried."""

    def _carry(
        self, symbols: Tensor, snr_db: float | Tensor, k: int, first: int, scheme: int
    ) -> Reception:
        if self._closed:
            raise InputError("this link is closed; send inside its `with` block")
        levels = torch.as_tensor(snr_db, dtype=torch.float64).unique().tolist()
        if len(levels) != 1 or not -50 <= levels[0] <= 100:
            raise InputError("on a radio, snr_db must be one number from -50 to 100")
        faded = self._faded(symbols.cpu(), first, k)
        return self.receive(len(symbols), levels[0], k, first, scheme, faded).to(symbols.device)

    def close(self) -> None:
        self._closed = True
        if self.radio:
            self.radio.close()

    def receive(
        self,
        images: int,
        snr_db: float,
        k: int,
        first_image: int,
        scheme: int,
        faded: Tensor | None = None,
    ) -> Reception:
        """The receiving half alone, if `faded` is None."""
        sent = None if faded is None else faded.numpy(force=True)
        whole = Header(
            self.experiment, self.next_frame, scheme, k, first_image, images, round(100 * snr_db)
        )
        symbols, gains = torch.zeros(2, images, k, dtype=torch.complex64)
        variance, noise_power = torch.ones(images, k), torch.full((images,), torch.nan)
        self.frames = []
        for header in headers(whole):
            begin = header.first_image - first_image
            rows = slice(begin, begin + header.images)
            own = None if sent is None else sent[rows]
            frame = self.carrier(header, own)
            self.next_frame = header.number + 1
            self.frames.append(frame)
            self.on_frame(frame, own)
            if heard := frame.heard:
                symbols[rows] = torch.from_numpy(heard.symbols)
                gains[rows] = torch.from_numpy(heard.gains)
                variance[rows] = torch.from_numpy(heard.noise_variance) + frame.added_variance
                noise_power[rows] = 10 ** (-heard.snr_db / 10) + frame.added_variance
                if frame.added_variance:
                    noise = self._draw(first_image, images, k)[1][rows]
                    symbols[rows] += math.sqrt(frame.added_variance) * noise
        if faded is not None and faded.requires_grad:
            symbols = symbols + gains * (faded - faded.detach())
        delivered = noise_power.isfinite()
        samples = sum(layout.length(frame.header.symbols) for frame in self.frames)
        carried = Reception(
            symbols=symbols,
            channel=gains,
            noise_variance=variance,
            delivered=delivered,
            airtime_s=samples / self.settings.sample_rate_hz,
            signal_power=self._signal_power(gains, first_image) / noise_power,
            noise_power=torch.where(delivered, 1.0, torch.nan),
        )
        return self._unfaded(carried, first_image)
