"""What a recording holds, in bounded memory: levels, spectra and bursts."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from semlink.captures.bursts import PIECE, Preamble, find_bursts
from semlink.captures.iq import Recording, open_recording
from semlink.phy.errors import InputError
from semlink.phy.modem.sync import Samples

_BINS, _COLUMNS = 512, 512
_MOST_POWERS = 2**18
_LOUDEST = 1e24  # the sums of higher powers would overflow


@dataclass(frozen=True)
class Survey:
    summary: dict[str, Any]
    """What `semlink inspect --json` prints."""
    spectrogram: NDArray[np.float64]
    """Power `[time, frequency]`, from the lowest frequency up. A row sums to its mean power."""
    powers: NDArray[np.float64]
    """Against time."""
    constellation: Samples
    constellation_of: str


def survey(
    path: str | Path,
    datatype: str | None = None,
    sample_rate_hz: float | None = None,
    preamble: Preamble | None = None,
    channel: int = 0,
) -> Survey:
    """By default, bursts are found by semlink's preamble in its own captures, and else by power."""
    with open_recording(path, datatype, sample_rate_hz) as recording:
        core, fields = recording.core, recording.metadata["global"]
        if not 0 <= channel < core.num_channels:
            raise InputError(f"{recording.path} has channels 0 to {core.num_channels - 1}")
        if not recording.samples:
            raise InputError(f"{recording.path} has no samples")
        preamble = preamble or ("semlink" if "semlink:format" in fields else "none")
        step = min(PIECE, 1 << max(5, (recording.samples // _MOST_POWERS).bit_length()))
        levels, spectrogram, powers = _scan(recording, channel, step)
        bursts, points, what = find_bursts(recording, channel, preamble, powers, step)
        rate_hz = core.sample_rate
        summary = {
            "file": str(recording.path),
            "description": core.description or "",
            "datatype": core.datatype,
            "channels": core.num_channels,
            "channel": channel,
            "samples": recording.samples,
            "sample_rate_hz": rate_hz,
            "duration_s": rate_hz and recording.samples / rate_hz,
            "frequency_hz": recording.frequency_hz,
            "annotations": len(recording.annotations),
            **levels,
            "problems": _problems(recording),
            "preamble": preamble,
            "bursts": [
                {"start": burst.start, "cfo_hz": rate_hz and round(burst.offset * rate_hz, 1)}
                for burst in bursts
            ],
        }
    return Survey(summary, spectrogram, powers, points, what)


def _scan(
    recording: Recording, channel: int, step: int
) -> tuple[dict[str, float | None], NDArray[np.float64], NDArray[np.float64]]:
    bins = min(_BINS, 1 << (recording.samples.bit_length() - 1))
    window = np.hanning(bins + 2)[1:-1].astype(np.float32)
    segments = recording.samples // bins
    sums = np.zeros((min(_COLUMNS, segments), bins))
    total, energy, peak, powers = 0j, 0.0, 0.0, []
    for begin in range(0, recording.samples, PIECE):
        samples = recording.read(begin, PIECE, channel)
        with np.errstate(over="ignore"):
            power = np.square(np.abs(samples))
        if not (sound := power < _LOUDEST).all():
            raise InputError(
                f"{recording.path}: sample {begin + sound.argmin()} is not a number below 1e12; "
                f"is it really {recording.core.datatype}?"
            )
        total, energy = total + complex(samples.sum()), energy + float(power.sum())
        peak = max(peak, float(power.max()))
        powers.append(power[: len(power) // step * step].reshape(-1, step).mean(1))
        whole = samples[: len(samples) // bins * bins].reshape(-1, bins)
        rows = (begin // bins + np.arange(len(whole))) * len(sums) // segments
        present, firsts = np.unique(rows, return_index=True)
        spectra = np.square(np.abs(fft.fft(whole * window, overwrite_x=True)))
        sums[present] += [part.sum(0) for part in np.split(spectra, firsts)[1:]] or 0
    counts = np.bincount(np.arange(segments) * len(sums) // segments)
    spectrogram = fft.fftshift(sums, 1) / (counts[:, None] * bins * np.square(window).sum())
    means = energy / recording.samples, peak, abs(total / recording.samples) ** 2
    levels = {
        f"{name}_dbfs": round(10 * math.log10(value), 2) if value else None
        for name, value in zip(("power", "peak", "dc"), means, strict=True)
    }
    return levels, spectrogram, np.concatenate(powers, dtype=float)


def _problems(recording: Recording) -> list[str]:
    beyond, needed = recording.annotations_past_end(), recording.needed_extensions()
    found = {
        f"{recording.spare_bytes} bytes follow the last whole sample": recording.spare_bytes,
        f"{beyond} annotations reach past the last sample": beyond,
        "the samples do not match core:sha512": not recording.matches_checksum(),
        f"the extensions {', '.join(needed)} are declared as needed, and were ignored": needed,
    }
    return [problem for problem, present in found.items() if present]
