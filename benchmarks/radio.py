"""The modem, runs on emulated radios and traces, recording, replay and inspection."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import sigmf
import torch
from inputs import SCGIR, run_job, stored
from measure import Job
from scipy import signal

from semlink.captures import survey
from semlink.phy import Emulator
from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header, Samples
from semlink.phy.modem.receiver import Receiver
from semlink.phy.modem.transmitter import modulate, preamble
from semlink.phy.sionna_state import isolated
from semlink.testbed import replay

RANDOM = np.random.default_rng(0)
SWEEP = "sweep={ k = 307, snr_db = [0, 5, 10, 15, 20] }"
FRAMES = 50


def noise(*shape: int) -> Samples:
    return RANDOM.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5


def modem(folder: Path, large: bool) -> Iterator[Job]:
    """The peer does less: no offset search, header, tracking or noise estimate."""
    with isolated():
        from sionna.phy.ofdm import OFDMDemodulator

        demodulator = OFDMDemodulator(layout.FFT, 0, layout.PREFIX)
    receiver, known = Receiver(4e6, 2.44e9, 55), preamble()
    images = layout.images_per_frame(32) if large else 100
    header, symbols = Header(0, 0, 0, 32, 0, images, 0), noise(images, 32)
    frame = np.pad(modulate(header, symbols), 500)
    captures = [frame + 0.06 * noise(len(frame)) for _ in range(FRAMES)]

    def plain() -> None:
        for samples in captures:
            start = np.abs(signal.correlate(samples, known, "valid")).argmax()
            grid = demodulator(
                torch.from_numpy(samples[start:][: len(frame) - 1000 - layout.GUARD])
            )
            grid.div_(grid[: layout.REPEATS].mean(0))

    size = f"{FRAMES} frames of {len(frame):,} samples"
    yield Job(
        f"Receiving {size}",
        lambda: [receiver.receive(samples) for samples in captures],
        peer=plain,
        peer_name="a bare correlation and Sionna's demodulator",
        repeat=True,
    )
    yield Job(f"Sending {size}", lambda: [modulate(header, symbols) for _ in captures], repeat=True)


def _run(name: str, folder: Path, large: bool, link: str) -> Job:
    count = 10_000 if large else 1000
    settings = [stored(folder, count), SCGIR, SWEEP, f"link={{ {link} }}"]
    return run_job(f"{name}, {count:,} images, k = 307, 5 SNRs", folder, settings)


def software(folder: Path, large: bool) -> Iterator[Job]:
    yield _run("Software radio", folder, large, "kind = 'software'")


def emulator(folder: Path, large: bool) -> Iterator[Job]:
    """The API's time includes the emulator's own, and the command's does not."""
    with Emulator() as radio:
        link = f"kind = 'pluto', uri = '{radio.uris[0]}', frequency_hz = 2.44e9"
        yield _run("Emulated Pluto", folder, large, link)


def captures(folder: Path, large: bool) -> Iterator[Job]:
    yield _run("Recording the software radio", folder, large, "kind = 'software', record = true")
    data = next(folder.glob("*/captures/capture.sigmf-data"))
    yield Job(
        f"Replaying those {data.stat().st_size / 1e6:.0f} MB",
        partial(replay, data.parent, folder / "api"),
        ["replay", data.parent, "--out", folder / "cli"],
    )
    yield _run("Their trace", folder, large, f"kind = 'trace', capture = '{data.parent}'")


def inspect(folder: Path, large: bool) -> Iterator[Job]:
    millions, data, meta = 30 if large else 1, folder / "x.sigmf-data", folder / "x.sigmf-meta"
    RANDOM.integers(-999, 999, 2 * millions * 10**6, np.int16).tofile(data)
    sigmf.SigMFFile(data_file=data, global_info={"core:datatype": "ci16_le"}).tofile(meta)
    yield Job(
        f"Inspecting {millions} million samples",
        partial(survey, meta),
        ["inspect", meta, "--out", folder / "page"],
        lambda: signal.spectrogram(
            sigmf.fromfile(meta).read_samples(), nperseg=512, return_onesided=False
        ),
        "sigmf and SciPy's spectrogram",
    )
