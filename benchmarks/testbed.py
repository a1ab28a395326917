"""Times the link, views, encoders, training and whole runs, each beside the plain way.

    python benchmarks/testbed.py [link] [views] [encoders] [training] [runs] [startup]

Times are by the wall clock, so use a quiet machine. Both sides get the same threads.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from bpg import bisect_qp
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch import Tensor, nn

from semlink.phy import SimulatedLink, SimulatedSettings, pair, sionna_fec, unit_power
from semlink.phy.sionna_state import isolated
from semlink.semantic import open_model
from semlink.semantic.architecture import Compact, ResNet34
from semlink.semantic.backbones import LATENT, ConvBackbone
from semlink.semantic.batches import infer, to_float
from semlink.semantic.bpg import encoder as x265
from semlink.semantic.networks import load_encoder
from semlink.semantic.scgir.loss import cross_correlation_loss, projector
from semlink.semantic.training.encoder import train_encoder
from semlink.semantic.training.loop import Job
from semlink.semantic.training.recipe import TABLE_II, EncoderRecipe
from semlink.semantic.training.views import random_view
from semlink.testbed import load_experiment, load_split, run

SEMLINK = Path(sys.executable).with_name("semlink")
SNRS_DB = range(0, 22, 2)


def seconds(work: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def show(name: str, ours: float, plain: float | None = None) -> None:
    beside = f"{plain:10.3f}{plain / ours:8.1f}" if plain else ""
    print(f"{name:52}{ours:10.3f}{beside}", flush=True)


def command(*words: object) -> None:
    subprocess.run([SEMLINK, *map(str, words)], capture_output=True, check=False)


def pictures(count: int, side: int = 32) -> Tensor:
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def link() -> None:
    """Block Rayleigh fading at 11 SNRs, in batches, beside Sionna's blocks called at each."""

    def ours(batches: list[Tensor]) -> None:
        channel = SimulatedLink(SimulatedSettings())
        for number, batch in enumerate(batches):
            for snr_db in SNRS_DB:
                channel.transmit(batch, snr_db, first_image=512 * number)

    def plain(batches: list[Tensor]) -> None:
        with isolated():
            from sionna.phy.channel import AWGN, GenerateFlatFadingChannel

            awgn, fading = AWGN(), GenerateFlatFadingChannel(1, 1)
            for batch in batches:
                for snr_db in SNRS_DB:
                    awgn(fading(len(batch))[:, 0] * batch, 10 ** (-snr_db / 10))

    for images, k in ((1000, 32), (10000, 512)):
        batches = list(unit_power(pair(torch.randn(images, 2 * k))).split(512))
        times = (seconds(partial(way, batches)) for way in (ours, plain))
        show(f"link, {images} images, k = {k}, 11 SNRs", *times)


def pillow_views(images: Tensor) -> Tensor:
    """Table II's first view, one image at a time, without the hue change."""
    views, side = [], images.shape[-1]
    for image in images.permute(0, 2, 3, 1).numpy():
        kept = side * random.uniform(0.08, 1) ** 0.5
        x, y = (random.uniform(0, side - kept) for _ in "xy")
        view = Image.fromarray(image).resize((side, side), box=(x, y, x + kept, y + kept))
        view = ImageOps.mirror(view) if random.random() < 0.5 else view
        if random.random() < 0.8:
            for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
                view = change(view).enhance(random.uniform(0.6, 1.4))
        view = view.convert("L").convert("RGB") if random.random() < 0.2 else view
        views.append(np.asarray(view.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 1)))))
    return to_float(torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2))


def views() -> None:
    for images in (pictures(256), pictures(256, side=96)):
        ours = seconds(partial(random_view, to_float(images), TABLE_II[0], torch.Generator()), 5)
        show(f"views, {list(images.shape)}", ours, seconds(partial(pillow_views, images), 5))


def encoders() -> None:
    """The bundled CIFAR-10 encoder beside the paper's ResNet-34, both in float32."""
    images = to_float(pictures(1024))
    resnet = ConvBackbone(ResNet34(kind="resnet34"), 3).eval()
    plain = min(seconds(partial(infer, resnet, images, size), 1) for size in (16, 64, 256))
    ours = seconds(partial(infer, load_encoder(open_model("cifar10")), images), 3)
    show("encoder, 1024 images, beside ResNet-34", ours, plain)


def training() -> None:
    """Beside the same network in float32, with Adam and views from Pillow."""
    images, recipe = pictures(1536), EncoderRecipe(epochs=1)
    network = nn.Sequential(ConvBackbone(Compact(), 3), projector([LATENT, *recipe.projector]))
    adam, stamps = torch.optim.Adam(network.parameters()), []

    def plain() -> None:
        adam.zero_grad()
        first, second = (network(pillow_views(images[:256])) for _ in range(2))
        cross_correlation_loss(first, second, 5e-4).backward()
        adam.step()

    with tempfile.TemporaryDirectory() as folder:
        job = Job("encoder", Path(folder, "checkpoint"), "", dtype=torch.bfloat16)
        job.progress = lambda *_: stamps.append(time.perf_counter())
        train_encoder(images, recipe, job)
    show("training step, 256 view pairs", min(np.diff(stamps)), seconds(plain, 3))


def plain_baseline_s(k: int) -> float:
    """Per image and point: a fresh codec to find the QP, then Sionna's chain at 16-QAM 2/3."""
    images, bits = load_split("fashion-mnist-sample", "test").images[:32], 8 * k // 3
    code = sionna_fec.ldpc_encoder(bits, 4 * k, 4)
    mapper, demapper = sionna_fec.mapper(4), sionna_fec.demapper(4)
    decoder = sionna_fec.ldpc_decoder(code)

    def point() -> None:
        for image in images:
            bisect_qp(image, bits // 8)
        symbols = mapper(code(torch.randint(2, (len(images), bits)).float()))
        decoder(demapper(symbols + 0.3 * torch.randn_like(symbols), torch.tensor(0.09)))

    with patch.object(x265, "MAX_IDLE_ENCODERS", 0):
        return seconds(point) / len(images)


def runs() -> None:
    """Both schemes and the report, beside the baseline alone done the plain way on a sample."""
    k, each_s = 392, plain_baseline_s(392)
    for images in (200, 2000):
        settings = [f"data.limit={images}", f"sweep={{ k = {k}, snr_db = {list(SNRS_DB)} }}"]
        settings.append("scheme.1.pairs=['16qam 2/3']")
        plain = each_s * images * len(SNRS_DB)
        with tempfile.TemporaryDirectory() as folder:
            api = partial(run, load_experiment(None, settings), Path(folder, "api"))
            options = [f"--set={setting}" for setting in settings]
            cli = partial(command, "run", "--out", Path(folder, "cli"), *options)
            for name, way in (("command", cli), ("API", api)):
                show(f"run, {images} images, k = {k}, 11 SNRs, {name}", seconds(way, 1), plain)


def startup() -> None:
    show("semlink --help", seconds(partial(command, "--help"), 5))
    show("a mistake in a setting", seconds(partial(command, "run", "--set", "x=1"), 5))


if __name__ == "__main__":
    print(f"{'Seconds':52}{'semlink':>10}{'plain':>10}{'ratio':>8}")
    for part in (link, views, encoders, training, runs, startup):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
