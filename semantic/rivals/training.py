"""Trains any rival through links, with each image at its own rate and SNR."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.fading import FadingLink
from semlink.phy.link import equalise
from semlink.phy.symbols import unit_power
from semlink.semantic.batches import to_float
from semlink.semantic.rivals.autoencoder import Autoencoder
from semlink.semantic.rivals.losses import JudgedLoss, ReencodedLoss, SemanticLoss, distortion
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.loop import Figures, Job, Step
from semlink.semantic.training.recipe import (
    ContrastiveRecipe,
    RivalRecipe,
    SemCcRecipe,
    validation_snr_db,
)
from semlink.semantic.training.views import random_view

_VALIDATION_VALUES = 2**21


def train_rival(
    judge: nn.Sequential,
    links: Sequence[FadingLink],
    rates: tuple[int, int],
    examples: Examples,
    recipe: RivalRecipe,
    job: Job,
) -> Autoencoder:
    """The judge gives the validation accuracy. Only SemCC also learns from it."""
    lowest, highest = rates
    train, validation = examples.split()
    images, labels = examples.images.to(job.device), examples.labels.to(job.device)
    colours, height, width = images.shape[1:]
    n = colours * height * width
    judge.to(job.device)
    with job.initialising():
        network = Autoencoder(recipe.shape, (colours, height, width), highest)
        semantic = _semantic_loss(recipe, network, judge)
    trained = nn.ModuleList([network, *([semantic] if semantic else [])]).to(job.device)

    def rebuild(
        pictures: Tensor, k: Tensor, link: FadingLink, snr_db: Tensor, first_image: int
    ) -> Tensor:
        """One call to the link serves all rates: each row is filled up to the highest."""
        payload = link.payload_symbols(highest)
        k = k.clamp(max=payload)
        with job.autocast():
            symbols = unit_power(network.send(pictures, k)[:, :payload])
        reception = link.transmit(symbols, snr_db, k=highest, first_image=first_image)
        heard, variance = equalise(reception)
        if missing := highest - payload:
            heard, variance = F.pad(heard, (0, missing)), F.pad(variance, (0, missing))
        with job.autocast():
            return network.receive(heard, variance.detach(), k)

    def objective(batch: Tensor, generator: torch.Generator) -> Step:
        count, rows = len(batch), train[batch].to(job.device, non_blocking=True)
        pictures = random_view(to_float(images[rows]), recipe.view, generator)
        # Spread over log k, and more densely at the high rates, where there is more to learn.
        spread = ((torch.arange(count) + torch.rand(count, generator=generator)) / count).sqrt()
        k = (lowest * ((highest + 1) / lowest) ** spread).long().clamp(lowest, highest)
        snr_db = torch.empty(count).uniform_(*recipe.snr_db, generator=generator)
        choice, draw = torch.randint(2**30, (2,), generator=generator).tolist()
        k = k.to(job.device, non_blocking=True)
        rebuilt = rebuild(pictures, k, links[choice % len(links)], snr_db, (1 + draw) << 20)
        losses = distortion(rebuilt, pictures)
        if semantic:
            alpha = (k / n).clamp(semantic.recipe.least_alpha, 1)
            with job.autocast():
                meaning = semantic(rebuilt, pictures, labels[rows], job.done)
            losses = alpha * losses + (1 - alpha) * meaning
        return losses.mean(), {}

    def validate() -> Figures:
        k = min(max(math.floor(0.1 * n), lowest), highest)
        snr_db = torch.tensor([validation_snr_db(*recipe.snr_db)])
        size, errors, logits = max(1, _VALIDATION_VALUES // n), [], []
        for number, rows in enumerate(validation.split(size)):
            pictures = to_float(images[rows.to(job.device)])
            same_k = torch.full(rows.shape, k, device=job.device)
            rebuilt = rebuild(pictures, same_k, links[0], snr_db, number * size)
            errors.append((rebuilt - pictures).square().mean((1, 2, 3)))
            with job.autocast():
                logits.append(judge(rebuilt).float())
        return {
            f"psnr_db_k{k}": -10 * torch.cat(errors).mean().log10().item(),
            f"accuracy_k{k}": examples.accuracy(torch.cat(logits)),
        }

    job.fit(trained, recipe, len(train), objective, validate)
    return network


def _semantic_loss(
    recipe: RivalRecipe, network: Autoencoder, judge: nn.Sequential
) -> SemanticLoss | None:
    if isinstance(recipe, SemCcRecipe):
        return JudgedLoss(recipe, judge)
    return ReencodedLoss(recipe, network) if isinstance(recipe, ContrastiveRecipe) else None
