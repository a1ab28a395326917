"""Channel traces: new symbols through the gains, noise and losses that a capture measured."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semlink.captures.capture import Capture
from semlink.captures.playback import Playback
from semlink.captures.settings import with_recorded
from semlink.phy.errors import InputError
from semlink.phy.fading import FadingLink, noise_variances
from semlink.phy.link import Reception
from semlink.phy.modem import layout
from semlink.phy.seeds import derive_seed
from semlink.phy.settings import TraceSettings
from semlink.phy.symbols import mean_power

MAX_FRAMES = 2048
_SYMBOLS = 2048  # kept of each frame; its cells are shuffled, so they are a fair sample of it


@dataclass(frozen=True)
class _Frames:
    """In order of recorded SNR."""

    gains: Tensor
    """complex64 `[frames, symbols]`, like the next."""
    variances: Tensor
    delivered: Tensor
    noise: Tensor
    """As measured, against a signal of unit power: `[frames]`, NaN where lost."""
    levels: Tensor
    """The noise variance that each frame's recorded SNR stands for: `[frames]`, falling."""

    def serving(self, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """For each noise variance, the first of the frames that serve it, and their number."""
        rising = -self.levels
        begin = torch.searchsorted(rising, -wanted * 1.001).clamp(max=len(rising) - 1)
        return begin, torch.searchsorted(rising, rising[begin], right=True) - begin

    def added(self, chosen: Tensor, wanted: Tensor) -> Tensor:
        """As in a replay: none at a recorded SNR, and else what these frames lack."""
        lacking = (wanted - self.noise[chosen]).nan_to_num().clamp(min=0)
        return lacking * (wanted > 1.001 * self.levels[chosen])


class TraceLink(FadingLink):
    """Each image meets one of the capture's frames, by the seed and its number. Gradients flow.

    It takes a frame of the lowest recorded SNR at or above its own, with noise added for the
    difference. Frames alternate between the two parts, so training never sees those of a test.
    """

    settings: TraceSettings

    def __init__(
        self, settings: TraceSettings, seed: int = 0, part: Literal["test", "train"] = "test"
    ) -> None:
        with Capture.open(settings.capture) as capture:
            super().__init__(with_recorded(settings, capture), seed)
            self._frames = _measure(capture, part)
        self.capture = capture
        """Closed; its description and its `damage` remain."""
        frame_s = layout.length(layout.FULL_SYMBOLS) / capture.settings.sample_rate_hz
        self._symbol_s = frame_s / layout.FULL_SYMBOLS

    def _carry(
        self, symbols: Tensor, snr_db: float | Tensor, k: int, first: int, scheme: int
    ) -> Reception:
        images, frames = len(symbols), self._frames
        wanted = noise_variances(snr_db, symbols).cpu().expand(images, 1)[:, 0].contiguous()
        self.capture.source_level(round(-1000 * wanted.min().log10().item()))
        begin, count = frames.serving(wanted)
        draws = torch.tensor([derive_seed(self.seed, "trace", first + n) for n in range(images)])
        chosen = begin + (draws // _SYMBOLS) % count
        cells = chosen[:, None], (draws[:, None] % _SYMBOLS + torch.arange(k)) % _SYMBOLS
        added = frames.added(chosen, wanted)
        gains, variance, delivered, level, noise = (
            tensor.to(symbols.device)
            for tensor in (
                frames.gains[cells],
                frames.variances[cells] + added[:, None],
                frames.delivered[chosen],
                frames.noise[chosen] + added,
                self._draw(first, images, k)[1],
            )
        )
        noise = noise * variance.sqrt()
        carried = Reception(
            symbols=gains * self._faded(symbols, first, k) + noise,
            channel=gains,
            noise_variance=variance,
            delivered=delivered,
            airtime_s=images * k * self._symbol_s,
            signal_power=self._signal_power(gains, first) / level,
            noise_power=mean_power(noise)[:, 0] / level,
        )
        return self._unfaded(carried, first)

    def reached_db(self, snr_db: float) -> NDArray[np.float32]:
        """The SNR that each frame that was heard gives, when this one is asked for."""
        frames, wanted = self._frames, torch.tensor([10 ** (-snr_db / 10)])
        begin, count = frames.serving(wanted)
        chosen = begin + torch.arange(int(count))
        noise = (frames.noise[chosen] + frames.added(chosen, wanted))[frames.delivered[chosen]]
        return (-10 * noise.log10()).numpy()


def _measure(capture: Capture, part: str) -> _Frames:
    playback, levels = Playback(capture), sorted(capture.about.snr_cdb)
    rows: list[tuple[Any, ...]] = []
    for level in levels:
        notes = [note for note in capture.notes.values() if note.snr_cdb == level]
        notes = sorted(notes, key=lambda note: note.number)[part == "train" :: 2]
        kept = min(len(notes), max(1, MAX_FRAMES // len(levels)))
        before = len(rows)
        for index in range(kept):
            if not (frame := playback.frame(notes[index * len(notes) // kept], level)):
                continue
            gains, variances = np.zeros(1, np.complex64), np.ones(1, np.float32)
            noise = np.nan
            if heard := frame.heard:
                noise = 10 ** (-heard.snr_db / 10) + frame.added_variance
                gains, variances = heard.gains, heard.noise_variance + frame.added_variance
            measured = (np.resize(one.ravel()[:_SYMBOLS], _SYMBOLS) for one in (gains, variances))
            rows.append(
                (
                    *measured,
                    heard is not None,
                    *np.array([noise, 10 ** (-level / 1000)], np.float32),
                )
            )
        if len(rows) == before:
            raise InputError(
                f"{capture.path} has no intact frame at {level / 100:g} dB for {part}ing; a trace "
                "needs two frames at each SNR"
            )
    return _Frames(*(torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True)))
