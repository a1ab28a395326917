"""The log of a radio run's frames, and what is said of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semlink.phy.radio.frame import NOT_RECORDED, Frame
from semlink.testbed.results import write_table

Log = NDArray[np.void]

COLUMNS = np.dtype(
    [
        *((name, "<i8") for name in ("number", "variant", "k", "first_image", "images")),
        ("snr_db", "<f8"),
        ("fault", "<U20"),
        ("emulated", "?"),
        *((name, "<f8") for name in ("radio_snr_db", "added_noise", "evm", "offset_hz")),
        *((name, "<f8") for name in ("clipped", "tx_gain_db", "rx_gain_db")),
    ]
)
_MUCH_ADDED, _STEADY_DB = 0.2, 1.5


def log(frames: list[Frame]) -> Log:
    """A line for each frame, with NaN for what was not measured."""
    return np.array([_line(frame) for frame in frames if frame.fault != NOT_RECORDED], COLUMNS)


def _line(frame: Frame) -> tuple[Any, ...]:
    header, measured = frame.header, (math.nan,) * 5
    if heard := frame.heard:
        share = frame.added_variance / (frame.added_variance + 10 ** (-heard.snr_db / 10))
        measured = heard.snr_db, share, heard.evm, heard.offset_hz, heard.clipped
    place = header.number, header.scheme, header.k, header.first_image, header.images
    gains = frame.tx_gain_db, frame.rx_gain_db
    return *place, header.snr_cdb / 100, frame.fault, frame.emulated, *measured, *gains


def write_log(path: Path, lines: Log) -> None:
    def cell(value: Any) -> Any:
        return value if not isinstance(value, float) else "" if value != value else round(value, 4)

    write_table(path, COLUMNS.names or (), (map(cell, line) for line in lines.tolist()))


def by_point(lines: Log) -> dict[tuple[int, int, float], Log]:
    """By variant, k and SNR."""
    places = defaultdict(list)
    for place, point in enumerate(lines[["variant", "k", "snr_db"]].tolist()):
        places[point].append(place)
    return {point: lines[own] for point, own in places.items()}


def measures(lines: Log | None) -> dict[str, Any]:
    """The columns of `Row` that one point's frames give."""
    if lines is None:
        return {}
    heard = lines[lines["fault"] == ""]
    counts = {"frames": len(lines), "frames_lost": len(lines) - len(heard)}
    if not len(heard):
        return counts
    return counts | {
        "evm": round(math.sqrt(np.square(heard["evm"]).mean()), 4),
        "offset_hz": round(float(heard["offset_hz"].mean()), 1),
        "clipped": int(heard["clipped"].sum()),
        "added_noise": round(float(heard["added_noise"].mean()), 3),
    }


def reached_db(lines: Log) -> dict[float, NDArray[Any]]:
    """For each SNR that was asked for, those of its heard frames, with any added noise."""
    heard = lines[lines["fault"] == ""]
    reached = heard["radio_snr_db"] + 10 * np.log10(1 - heard["added_noise"])
    return {snr_db: reached[heard["snr_db"] == snr_db] for snr_db in np.unique(heard["snr_db"])}


def notes(lines: Log, reached: Mapping[float, NDArray[Any]]) -> list[str]:
    """What a reader of the results must be told."""
    found, heard = [], lines[lines["fault"] == ""]
    if len(heard) < len(lines):
        found.append(f"{_losses(Counter(lines['fault'].tolist()))}; their images count as wrong")
    if clipped := np.count_nonzero(heard["clipped"]):
        found.append(f"{clipped} frames clipped the receiver's converter")
    if len(noisy := np.unique(heard["snr_db"][heard["added_noise"] > _MUCH_ADDED])):
        found.append(
            f"at {', '.join(f'{snr_db:g}' for snr_db in noisy)} dB, noise was added after the "
            "modem, which found frames and estimated the channel at a higher SNR"
        )
    for snr_db, own in reached.items():
        if len(own) and abs((mean_db := 10 * np.log10(np.mean(10 ** (own / 10)))) - snr_db) > 1:
            found.append(f"the link gave {mean_db:.1f} dB where {snr_db:g} dB was asked for")
        if len(own) and own.std() > _STEADY_DB:
            found.append(
                f"at {snr_db:g} dB, frames ranged from {own.min():.0f} to {own.max():.0f} dB"
            )
    return found


class Live:
    """The latest frame's measures and the losses so far, for the terminal."""

    def __init__(self) -> None:
        self._faults: Counter[str] = Counter()
        self._latest = "nothing heard yet"

    def add(self, frame: Frame) -> None:
        if frame.fault != NOT_RECORDED:
            self._faults[frame.fault] += 1
        if heard := frame.heard:
            self._latest = (
                f"{'emulated, ' * frame.emulated}{heard.snr_db:.1f} dB, EVM {heard.evm:.0%}, "
                f"{heard.offset_hz / 1e3:+.1f} kHz, {heard.clipped} clipped"
            )

    def __str__(self) -> str:
        return f"{self._latest}; {_losses(self._faults)}" if self._faults else ""


def _losses(faults: Counter[str]) -> str:
    causes = ", ".join(f"{fault}: {count}" for fault, count in faults.most_common() if fault)
    total = faults.total()
    return f"{total - faults['']} of {total} frames lost" + f" ({causes})" * bool(causes)
