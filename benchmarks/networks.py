"""Encoding, views and training."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from threading import Semaphore, Thread

import numpy as np
import torch
from inputs import cifar10, stored
from measure import Job, options
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch import Tensor, nn

from semlink.semantic import open_model
from semlink.semantic.architecture import Compact, ResNet34
from semlink.semantic.backbones import LATENT, ConvBackbone
from semlink.semantic.batches import infer, to_float
from semlink.semantic.networks import load_encoder
from semlink.semantic.scgir.loss import cross_correlation, cross_correlation_loss, projector
from semlink.semantic.training import loop
from semlink.semantic.training.encoder import train_encoder
from semlink.semantic.training.recipe import TABLE_II, EncoderRecipe
from semlink.semantic.training.views import random_view
from semlink.testbed import train

PLAIN_TRAINING = "float32, Adam, views by Pillow"


def encoding(folder: Path, large: bool) -> Iterator[Job]:
    """Both in float32."""
    images = to_float(torch.from_numpy(cifar10(10_000 if large else 256)[0]))
    resnet = ConvBackbone(ResNet34(kind="resnet34"), 3).eval()
    yield Job(
        f"`cifar10`'s encoder, {len(images):,} images",
        partial(infer, load_encoder(open_model("cifar10")), images),
        peer=partial(infer, resnet, images[:1024], 64),
        peer_name="ResNet-34",
        peer_share=len(images[:1024]) / len(images),
        repeat=True,
    )


def pillow_views(images: Tensor) -> Tensor:
    """Table II's first view, one image at a time."""
    views, side = [], images.shape[-1]
    for image in images.permute(0, 2, 3, 1).numpy():
        kept = side * random.uniform(0.08, 1) ** 0.5
        x, y = (random.uniform(0, side - kept) for _ in "xy")
        view = Image.fromarray(image).resize((side, side), box=(x, y, x + kept, y + kept))
        view = ImageOps.mirror(view) if random.random() < 0.5 else view
        if random.random() < 0.8:
            for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
                view = change(view).enhance(random.uniform(0.6, 1.4))
            hue, *rest = view.convert("HSV").split()
            hue = Image.fromarray(np.asarray(hue) + np.uint8(random.randint(-25, 25) % 256))
            view = Image.merge("HSV", [hue, *rest]).convert("RGB")
        view = view.convert("L").convert("RGB") if random.random() < 0.2 else view
        views.append(np.asarray(view.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 1)))))
    return to_float(torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2))


def views(folder: Path, large: bool) -> Iterator[Job]:
    side = 96 if large else 32
    images = torch.randint(256, (256, 3, side, side), dtype=torch.uint8)
    yield Job(
        f"Views of 256 images, {side} pixels a side",
        partial(random_view, to_float(images), TABLE_II[0], torch.Generator()),
        peer=partial(pillow_views, images),
        peer_name="Pillow",
        repeat=True,
    )


def plain_step(images: Tensor, tuned: bool = False) -> Callable[[], None]:
    """Of the default recipe's network and loss; taken once here, so that it is warm.

    It is in torch's default layout and forms Eq. 10's matrix, unless `tuned` lends it our own.
    """
    widths = [LATENT, *EncoderRecipe().projector]
    network = nn.Sequential(ConvBackbone(Compact(), 3), projector(widths))
    adam = torch.optim.Adam(network.parameters())
    if not tuned:
        layers = network[0].layers.to(memory_format=torch.contiguous_format)
        network[0].forward = lambda x: layers((4 * x - 2).contiguous()).mean((2, 3))

    def textbook(first: Tensor, second: Tensor, weight: float) -> Tensor:
        matrix = cross_correlation(first, second)
        diagonal = matrix.diagonal()
        return (1 - diagonal).square().sum() + weight * (
            matrix.square().sum() - diagonal.square().sum()
        )

    def step() -> None:
        adam.zero_grad()
        first, second = (network(pillow_views(images)) for _ in range(2))
        (cross_correlation_loss if tuned else textbook)(first, second, 5e-4).backward()
        adam.step()

    step()
    return step


def step(folder: Path, large: bool) -> Iterator[Job]:
    """The product's own loop, held at its progress report between steps."""
    size = 1024 if large else 256
    images = torch.from_numpy(cifar10(size)[0])
    go, done = Semaphore(0), Semaphore(0)

    def pause(*_: object) -> None:
        done.release()
        go.acquire()

    def once() -> None:
        go.release()
        done.acquire()

    job = loop.Job("encoder", Path(mkdtemp(dir=folder), "checkpoint"), "", 0, "cpu", torch.bfloat16)
    job.progress, loop.CHECKPOINT_EVERY_S = pause, 1e9
    recipe = EncoderRecipe(epochs=1000, batch_size=size)
    Thread(target=train_encoder, args=(images, recipe, job), daemon=True).start()
    done.acquire()
    name = f"A training step, {size:,} view pairs"
    yield Job(name, once, peer=plain_step(images), peer_name=PLAIN_TRAINING, repeat=True)
    peer_name = "the same, with our memory layout and loss"
    yield Job(name, once, peer=plain_step(images, tuned=True), peer_name=peer_name, repeat=True)


def training(folder: Path, large: bool) -> Iterator[Job]:
    """With its probe, checkpoint, card and report."""
    steps, file = 40 if large else 4, folder / "train.toml"
    file.write_text("[encoder]\nepochs = 1\n")
    settings = [stored(folder, 256 * steps + 100, "train"), "data.validation=100"]
    yield Job(
        f"Training an encoder for {steps} steps of 256",
        partial(train, file, [*settings, f"out={folder / 'api'}"]),
        ["train", file, *options([*settings, f"out={folder / 'cli'}"])],
        plain_step(torch.from_numpy(cifar10(256)[0])),
        f"the steps alone: {PLAIN_TRAINING}",
        1 / steps,
    )
