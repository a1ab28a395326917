"""Trains the spatial coder and its head through links, on a frozen encoder."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.fading import FadingLink
from semlink.semantic.backbones import ConvBackbone
from semlink.semantic.batches import to_float
from semlink.semantic.card import SENDER_WEIGHTS
from semlink.semantic.hub import HubBackbone
from semlink.semantic.segmentation import VOID
from semlink.semantic.segmentation.coder import SpatialCoder
from semlink.semantic.segmentation.overlap import mean_iou, overlaps, pixel_accuracy
from semlink.semantic.training.coder import rate_range
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.loop import Figures, Job, Step
from semlink.semantic.training.recipe import CoderRecipe, validation_snr_db

_RATES_PER_BATCH = 2
_LOSS_SIDE = 96  # masks are thinned to about this shorter side, which is finer than the head
_RARITY = 0.3  # a class's weight is its share of the pixels, to the power of minus this


def train_segmenter(
    encoder: nn.Module,
    start: SpatialCoder | None,
    links: Sequence[FadingLink],
    examples: Examples,
    recipe: CoderRecipe,
    job: Job,
) -> SpatialCoder:
    """Each batch is sent at two rates, spread evenly in log k, and each image at its own SNR."""
    assert isinstance(encoder, ConvBackbone | HubBackbone)
    lowest, highest = rate_range(recipe, examples)
    train, validation = examples.split()
    latents, masks = _latents(encoder, examples, recipe, job), _thinned(examples, recipe)
    size, classes = (masks.shape[2], masks.shape[3]), len(examples.classes)
    counts = torch.bincount(masks[0, train].ravel(), minlength=classes)[:classes]
    weights = (counts / counts.sum().clamp(min=1)).clamp(min=1e-3).pow(-_RARITY).to(job.device)
    coder = start or _new_coder(latents[0], train, classes, recipe, job)
    for name, weight in coder.named_parameters():
        weight.requires_grad_(not (recipe.keep_sender and name.split(".")[0] in SENDER_WEIGHTS))
    networks = nn.ModuleDict({"coder": coder})
    if not recipe.labels:
        with job.initialising():
            rebuilder = nn.Conv2d(coder.listener.out_channels, len(coder.centre) * coder.pool**2, 1)
        networks["rebuilder"] = rebuilder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    networks.to(job.device)

    def carry(standard: Tensor, link: FadingLink, k: int, snr_db: Tensor, first: int) -> Tensor:
        """The receiver's evidence of standardised latents."""
        if link.settings.csi == "pilot":
            k = max(k, (link.settings.pilots or 1) + 1)
        payload = link.payload_symbols(k)
        with job.autocast():
            rates = torch.full((len(standard),), payload, device=job.device)
            distinct = coder.distinct_symbols(standard, rates)
        sent = coder.fill(distinct, payload)
        return coder.evidence(link.transmit(sent, snr_db, k=k, first_image=first))

    def objective(batch: Tensor, generator: torch.Generator) -> Step:
        copies = torch.randint(len(latents), batch.shape, generator=generator)
        whole = coder.standardise(latents[copies, train[batch]].to(job.device).float())
        kept = torch.rand(*whole.shape[:2], 1, 1, generator=generator) >= recipe.dropout
        groups = (whole * (kept.to(job.device) / (1 - recipe.dropout))).chunk(_RATES_PER_BATCH)
        evidence = []
        for number, group in enumerate(groups):
            spread, choice, place = torch.rand(3, generator=generator).tolist()
            k = int(lowest * ((highest + 1) / lowest) ** ((number + spread) / len(groups)))
            snr_db = torch.empty(len(group)).uniform_(*recipe.snr_db, generator=generator)
            link, first = links[int(choice * len(links))], (1 + int(place * 2**24)) << 20
            evidence.append(carry(group, link, min(k, highest), snr_db, first))
        with job.autocast():
            features = coder.receive(torch.cat(evidence))
            logits = coder.logits(features if recipe.labels else features.detach(), size)
        truth = masks[copies, train[batch]].to(job.device).long()
        losses = F.cross_entropy(logits, truth, weights, ignore_index=VOID, reduction="none")
        loss = losses.mean() / (weights @ counts.to(weights) / counts.sum().clamp(min=1))
        if recipe.labels:
            return loss, {}
        with job.autocast():
            rebuilt = F.pixel_shuffle(networks["rebuilder"](features), coder.pool)
        error = F.mse_loss(rebuilt.float(), whole)
        return loss + error, {"latent_error": error}

    def validate() -> Figures:
        k, totals = round(math.sqrt(lowest * highest)), np.zeros((3, classes), np.int64)
        snr_db = torch.tensor(validation_snr_db(*recipe.snr_db))
        for number, rows in enumerate(validation.split(recipe.batch_size)):
            standard = coder.standardise(latents[0, rows].to(job.device).float())
            evidence = carry(standard, links[0], k, snr_db, number * recipe.batch_size)
            with job.autocast():
                predicted = coder.logits(coder.receive(evidence), size).max(1).indices.byte().cpu()
            totals += overlaps(masks[0, rows].numpy(), predicted.numpy(), classes).sum(0)
        return {f"accuracy_k{k}": float(pixel_accuracy(totals)), "miou": float(mean_iou(totals))}

    job.fit(networks, recipe, len(train), objective, validate)
    return coder


def _new_coder(
    latents: Tensor, train: Tensor, classes: int, recipe: CoderRecipe, job: Job
) -> SpatialCoder:
    width, rows, columns = latents.shape[1:]
    with job.initialising():
        coder = SpatialCoder(recipe.shape, width, classes, (rows, columns))
    sample = latents[train[:64]].float()
    coder.centre.copy_(sample.mean((0, 2, 3)))
    coder.scale.copy_((sample - coder.centre[:, None, None]).square().mean().sqrt().clamp(min=1e-4))
    return coder


@torch.no_grad()
def _latents(
    encoder: ConvBackbone | HubBackbone, examples: Examples, recipe: CoderRecipe, job: Job
) -> Tensor:
    """float16 `[1 + copies, images, width, rows, columns]`: of each image, then of its mirror."""
    encoder.to(job.device, job.dtype)
    images, latents, count = examples.images, torch.empty(0), job.counter("latents")
    for number, image in enumerate(images):
        both = torch.stack([image, image.flip(-1)])[: 1 + recipe.copies]
        own = encoder.spatial(to_float(both.to(job.device))).permute(0, 2, 3, 1)
        if not number:
            latents = torch.empty(len(own), len(images), *own.shape[1:], dtype=torch.float16)
        latents[:, number] = own
        count(number + 1, len(images))
    return latents.permute(0, 1, 4, 2, 3)


def _thinned(examples: Examples, recipe: CoderRecipe) -> Tensor:
    """uint8 `[1 + copies, images, height, width]`."""
    masks = examples.masks
    assert masks is not None
    step = max(1, round(min(masks.shape[1:]) / _LOSS_SIDE))
    size = [side // step for side in masks.shape[1:]]
    thin = F.interpolate(masks[:, None], size, mode="nearest-exact")[:, 0]
    return torch.stack([thin, thin.flip(-1)])[: 1 + recipe.copies]
