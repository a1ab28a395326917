"""Times the modem, runs on an emulated Pluto, recording, replay and inspection.

    python benchmarks/radio.py [modem] [emulator] [replay] [inspect] [data.source=FOLDER]

Times are by the wall clock, so use a quiet machine. `replay` needs 2 GB of disk.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import sigmf
import torch
from scipy import signal

from semlink.captures import survey
from semlink.phy import Emulator
from semlink.phy.modem import layout
from semlink.phy.modem.layout import Header, Samples
from semlink.phy.modem.receiver import Receiver
from semlink.phy.modem.transmitter import modulate, preamble
from semlink.phy.sionna_state import isolated
from semlink.testbed import load_experiment, replay, run

SEMLINK = Path(sys.executable).with_name("semlink")
DATA = ["data.source=fashion-mnist", *(word for word in sys.argv[1:] if "=" in word)]
SCGIR = "scheme=[{ kind = 'scgir', model = 'fashion-mnist' }]"
RANDOM = np.random.default_rng(0)
# In a small process of its own, since a child's peak memory starts from its parent's.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*words: object) -> tuple[float, float]:
    """Its seconds, and its peak memory in megabytes."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE, SEMLINK, *map(str, words)])
    taken_s, peak_mb = map(float, output.split())
    return taken_s, peak_mb


def show(name: str, ours: float, unit: str, plain: float | None = None) -> None:
    beside = f"; the plain way {plain:.1f}, ratio {ours / plain:.1f}" if plain else ""
    print(f"{name:56}{ours:10.1f} {unit}{beside}", flush=True)


def noise(*shape: int) -> Samples:
    return RANDOM.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5


def modem() -> None:
    """Beside a correlation with the preamble and Sionna's demodulator, with no offset search,
    header, tracking or noise estimate."""
    with isolated():
        from sionna.phy.ofdm import OFDMDemodulator

        demodulator = OFDMDemodulator(layout.FFT, 0, layout.PREFIX)
    receiver, known = Receiver(4e6, 2.44e9, 55), preamble()

    def plain(captures: list[Samples], length: int) -> None:
        for samples in captures:
            start = np.abs(signal.correlate(samples, known, "valid")).argmax()
            grid = demodulator(torch.from_numpy(samples[start:][: length - layout.GUARD]))
            grid.div_(grid[: layout.REPEATS].mean(0))

    for images in (100, layout.images_per_frame(32)):
        header, symbols = Header(0, 0, 0, 32, 0, images, 0), noise(images, 32)
        frame = np.pad(modulate(header, symbols), 500)
        captures = [frame + 0.06 * noise(len(frame)) for _ in range(50)]
        total = 50 * len(frame) / 1e6
        ours = seconds(lambda given=captures: [receiver.receive(one) for one in given], 3)
        theirs = seconds(partial(plain, captures, len(frame) - 1000), 3)
        show(f"receiver, frames of {images} images", total / ours, "MS/s", total / theirs)
        sending = seconds(partial(modulate, header, symbols), 20)
        show(f"transmitter, frames of {images} images", total / 50 / sending, "MS/s")
    show("receiver, noise alone", 10 / seconds(partial(receiver.receive, noise(10**7))), "MS/s")


def emulator() -> None:
    """Whole runs at k = 32 and five SNRs, report included, through pyadi-iio."""
    for images in (1000, 10_000):
        with Emulator() as radio, tempfile.TemporaryDirectory() as folder:
            link = f"link={{ kind = 'pluto', uri = '{radio.uris[0]}', frequency_hz = 2.44e9 }}"
            sweep = "sweep={ k = 32, snr_db = [0, 5, 10, 15, 20] }"
            settings = [*DATA, SCGIR, link, sweep, f"data.limit={images}"]
            for record in ("false", "true"):
                experiment = load_experiment(None, [*settings, f"link.record={record}"])
                taken = seconds(partial(run, experiment, Path(folder, record)))
                show(f"{images} images, API, record = {record}", 5 * images / taken, "images/s")
            taken = command("run", "--out", Path(folder, "c"), *(f"--set={s}" for s in settings))[0]
            show(f"{images} images, command", 5 * images / taken, "images/s")


def replaying() -> None:
    """Both schemes at k = 307."""
    for images, snrs in ((1000, 3), (10_000, 27)):
        with tempfile.TemporaryDirectory() as folder:
            settings = [*DATA, "link.kind=software", "link.record=true", f"data.limit={images}"]
            settings += [f"sweep={{ k = 307, snr_db = {list(range(snrs))} }}"]
            live = run(load_experiment(None, [*settings, "scheme.1.pairs=['4qam 1/2']"]), folder)
            size = (live.folder / "captures/capture.sigmf-data").stat().st_size / 1e6
            taken, peak_mb = command("replay", folder, "--out", Path(folder, "command"))
            show(
                f"replay of {size:.0f} MB, command, peak {peak_mb:.0f} MB", size / 4 / taken, "MS/s"
            )
            taken = seconds(partial(replay, folder, Path(folder, "api")))
            show(f"replay of {size:.0f} MB, API", size / 4 / taken, "MS/s")


def inspect() -> None:
    """Beside the sigmf library's reader and SciPy's spectrogram."""

    def plain(path: Path) -> None:
        signal.spectrogram(sigmf.fromfile(path).read_samples(), nperseg=512, return_onesided=False)

    for millions in (1, 30):
        with tempfile.TemporaryDirectory() as folder:
            data, meta = Path(folder, "x.sigmf-data"), Path(folder, "x.sigmf-meta")
            RANDOM.integers(-999, 999, 2 * millions * 10**6, np.int16).tofile(data)
            sigmf.SigMFFile(data_file=data, global_info={"core:datatype": "ci16_le"}).tofile(meta)
            ours, theirs = (millions / seconds(partial(way, meta), 2) for way in (survey, plain))
            show(f"inspect {millions} MS, API", ours, "MS/s", theirs)
            taken, peak_mb = command("inspect", meta, "--out", folder)
            show(f"inspect {millions} MS, command, peak {peak_mb:.0f} MB", millions / taken, "MS/s")


if __name__ == "__main__":
    parts = {"modem": modem, "emulator": emulator, "replay": replaying, "inspect": inspect}
    for name in [word for word in sys.argv[1:] if word in parts] or parts:
        parts[name]()
