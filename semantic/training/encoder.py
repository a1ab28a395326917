"""Trains the semantic encoder with Eq. 10. No label is passed to this module."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.semantic.architecture import Hub
from semlink.semantic.backbones import LATENT, ConvBackbone
from semlink.semantic.batches import to_float
from semlink.semantic.progress import silent
from semlink.semantic.scgir.loss import cross_correlation, cross_correlation_loss, projector
from semlink.semantic.training import ranks
from semlink.semantic.training.features import neighbour_means
from semlink.semantic.training.loop import Figures, Job, Step
from semlink.semantic.training.recipe import EncoderRecipe
from semlink.semantic.training.views import mixed, random_view

_CORNER = 10


def train_encoder(
    images: Tensor,
    recipe: EncoderRecipe,
    job: Job,
    targets: Tensor | None = None,
    probe: Callable[[nn.Module], Figures] = lambda _: {},
    start: Mapping[str, Tensor] | None = None,
) -> tuple[ConvBackbone, dict[str, list[list[float]]]]:
    """Train on uint8 images, against a second view or against a teacher's `targets`.

    `probe` is called after each epoch, and only logged. `start` is the backbone's first state.
    Returns the backbone, and a corner of the cross-correlation matrix `before` and `after`.
    """
    assert not isinstance(recipe.backbone, Hub)
    if ranks.count() > 1 and ranks.is_leader():
        saved = job.checkpoint.read_bytes() if job.checkpoint.exists() else None
        same = partial(train_encoder, images, recipe, targets=targets, start=start)
        ranks.ask_others(_take_part, same, replace(job, progress=silent), saved)
    job.device = ranks.own_device(job.device)
    widths = [LATENT, *recipe.projector]
    with job.initialising():
        backbone = ConvBackbone(recipe.backbone, images.shape[1])
        network = nn.Sequential(backbone, projector(widths))
        if targets is not None:
            targets = targets.to(job.device)
            if recipe.neighbours:
                targets = (targets + neighbour_means(targets, recipe.neighbours)) / 2
            network.append(nn.Linear(widths[-1], targets.shape[1]))
    if start is not None:
        backbone.load_state_dict(start)
    network.to(job.device)
    images = images.to(job.device)
    project = ranks.spread(network)

    def projections(batch: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        batch = batch.to(job.device, non_blocking=True)
        pictures, views = to_float(images[batch]), recipe.views(job.done)
        first = random_view(pictures, views[0], generator)
        if targets is not None:
            second = targets[batch]
            if recipe.mix:
                first, second = mixed(first, second, recipe.mix, generator)
            with job.autocast():
                return project(first).float(), second
        second = random_view(pictures, views[1], generator)
        with job.autocast():
            return project(first).float(), project(second).float()

    def objective(batch: Tensor, generator: torch.Generator) -> Step:
        first, second = projections(batch, generator)
        with torch.no_grad():
            cosine = F.cosine_similarity(first - first.mean(0), second - second.mean(0)).mean()
        loss = cross_correlation_loss(first, second, recipe.off_diagonal_weight)
        return loss, {"cosine": cosine}

    @torch.no_grad()
    def corner(trained: bool) -> list[list[float]]:
        # A new network has no running statistics, so it uses the batch's, and keeps none of them.
        network.train(not trained)
        kept = {name: buffer.clone() for name, buffer in network.named_buffers()}
        generator = job.generator("corner")
        first, second = projections(
            torch.randperm(len(images), generator=generator)[:512], generator
        )
        network.load_state_dict(kept, strict=False)
        matrix = cross_correlation(first[:, :_CORNER], second[:, :_CORNER])
        return matrix.double().round(decimals=3).tolist()

    before = corner(trained=False)
    job.fit(network, recipe, len(images), objective, lambda: probe(backbone))
    return backbone, {"before": before, "after": corner(trained=True)}


def _take_part(train: Callable[[Job], object], job: Job, saved: bytes | None) -> None:
    """On the other ranks, which may not see rank 0's files."""
    with TemporaryDirectory() as folder:
        job.checkpoint = Path(folder, job.checkpoint.name)
        if saved:
            job.checkpoint.write_bytes(saved)
        train(job)
