"""Start-up, whole simulated runs, and the report."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from bpg import bisect_qp
from inputs import BASELINE, SCGIR, SNRS_DB, cifar10, run_job, stored
from measure import Job, options, semlink

from semlink.phy import sionna_fec
from semlink.phy.sionna_state import isolated
from semlink.semantic import open_model
from semlink.semantic.batches import infer, to_float
from semlink.semantic.bpg import encoder as x265
from semlink.semantic.bpg.codec import MAX_QP, decode, encode
from semlink.semantic.networks import load_classifier, load_encoder
from semlink.testbed import compare, load_experiment, run

RATES = [8, 32, 128, 307, 512]
SWEEP = f"sweep={{ k = {RATES}, snr_db = {SNRS_DB} }}"


def startup(folder: Path, large: bool) -> Iterator[Job]:
    if large:
        yield Job("The bundled experiment", command=["run", "--out", folder])
        return
    (folder / "wrong.toml").write_text("[sweep]\nk = 8\nsnr = 5\n")
    yield Job("`--help`", command=["--help"], repeat=True)
    yield Job("A mistake in a file", command=["run", folder / "wrong.toml"], status=2, repeat=True)


def scgir(folder: Path, large: bool) -> Iterator[Job]:
    """The peer here is a floor: no sweep can take less than encoding its images."""
    encoder = load_encoder(open_model("cifar10"))
    for count in (100_000,) if large else (1000, 10_000):
        images = torch.from_numpy(cifar10(min(count, 10_000))[0])
        yield run_job(
            f"SC-GIR, {count:,} images, 11 SNRs, 5 rates",
            folder,
            [stored(folder, count), SCGIR, SWEEP],
            peer=partial(infer, lambda some: encoder(to_float(some)), images),
            peer_name="only encoding them once",
            peer_share=len(images) / count,
        )


def baseline(folder: Path, large: bool) -> Iterator[Job]:
    """16-QAM at rate 2/3, over Rayleigh fading."""
    count, k, sample = 10_000 if large else 1000, 512, cifar10(32)[0]
    code = sionna_fec.ldpc_encoder(8 * k // 3, 4 * k, 4)
    mapper, demapper = sionna_fec.mapper(4), sionna_fec.demapper(4)
    decoder, judge = sionna_fec.ldpc_decoder(code), load_classifier(open_model("cifar10"))
    with isolated():
        from sionna.phy.channel import AWGN, GenerateFlatFadingChannel

        awgn, fading = AWGN(), GenerateFlatFadingChannel(1, 1)

    @patch.object(x265, "MAX_IDLE_ENCODERS", 0)
    def plain() -> None:
        """A fresh codec for each picture, Sionna's blocks, and all of it again at each SNR.

        The code carries random bits, which spares it the packing and the CRC.
        """
        for snr_db in SNRS_DB:
            files = [encode(image, min(bisect_qp(image, code.k // 8), MAX_QP)) for image in sample]
            bits, gains = torch.randint(2, (len(sample), code.k)).float(), fading(len(sample))[:, 0]
            heard = awgn(gains * mapper(code(bits)), variance := 10 ** (-snr_db / 10))
            intact = (decoder(demapper(heard / gains, variance / gains.abs() ** 2)) == bits).all(1)
            if pictures := [torch.from_numpy(decode(files[n])) for n in intact.nonzero()[:, 0]]:
                judge(to_float(torch.stack(pictures)))

    yield run_job(
        f"Baseline, {count:,} images, 11 SNRs, k = {k}",
        folder,
        [stored(folder, count), BASELINE, f"sweep={{ k = {k}, snr_db = {SNRS_DB} }}"],
        peer=plain,
        peer_name="the plain way",
        peer_share=len(sample) / count,
    )


def workers(folder: Path, large: bool) -> Iterator[Job]:
    count = 10_000 if large else 1000
    settings = [stored(folder, count), BASELINE, f"sweep={{ k = 512, snr_db = {SNRS_DB} }}"]
    alone = partial(run, load_experiment(None, settings), folder / "alone")
    name = f"Baseline, {count:,} images, 2 workers, by the wall clock"
    yield run_job(name, folder, settings, 2, peer=alone, peer_name="one worker", wall=True)


def report(folder: Path, large: bool) -> Iterator[Job]:
    semlink("run", "--out", folder / "run", *options([stored(folder, 100), SCGIR, SWEEP]))
    runs = [folder / f"run-{number}" for number in range(10 if large else 1)]
    for copy in runs:
        shutil.copytree(folder / "run", copy)
    api = partial(compare, runs, folder / "api")
    yield Job(f"Report of {len(runs)} × 55 rows", api, ["report", *runs, "--out", folder / "cli"])
