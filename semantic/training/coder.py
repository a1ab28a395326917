"""Trains the channel coder and the task head through links, at all rates at once."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.phy.errors import InputError
from semlink.phy.fading import FadingLink
from semlink.phy.settings import MAX_K
from semlink.semantic.card import SENDER_WEIGHTS
from semlink.semantic.hub import HubBackbone
from semlink.semantic.scgir.coder import Coder
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.features import neighbour_means, outputs
from semlink.semantic.training.loop import Figures, Job, Step
from semlink.semantic.training.recipe import CoderRecipe, LinkedSchedule, validation_snr_db

_RATES_PER_BATCH = 8


def rate_range(recipe: LinkedSchedule, examples: Examples) -> tuple[int, int]:
    """The lowest and highest k to train at."""
    lowest, highest = recipe.k or (1, min(max(2, round(0.6 * examples.images[0].numel())), MAX_K))
    if any(highest <= (link.pilots or 1) for link in recipe.links if link.csi == "pilot"):
        raise InputError(f"coder.k ends at {highest}, which leaves no symbol beside the pilots")
    return lowest, highest


def train_coder(
    encoder: nn.Module,
    start: Coder | None,
    links: Sequence[FadingLink],
    examples: Examples,
    recipe: CoderRecipe,
    job: Job,
) -> Coder:
    """Each batch is sent at eight rates, spread evenly in log k, and each image at its own SNR."""
    lowest, highest = rate_range(recipe, examples)
    train, validation = examples.split()
    latents = _latents(encoder, examples, recipe, job).to(job.device)
    means = neighbour_means(latents[0, train], recipe.neighbours) if recipe.neighbours else None
    coder = (start or _new_coder(latents[0, train], examples, recipe, job)).to(job.device)
    for name, weight in coder.named_parameters():
        weight.requires_grad_(not (recipe.keep_sender and name.split(".")[0] in SENDER_WEIGHTS))

    def usable(link: FadingLink, k: int) -> int:
        return max(k, (link.settings.pilots or 1) + 1) if link.settings.csi == "pilot" else k

    def rebuild(
        sent: Tensor, plan: list[tuple[FadingLink, int]], snr_db: Tensor, first_image: int
    ) -> Tensor:
        """Send latents in equal groups, one for each link and k of the plan."""
        groups = torch.arange(len(sent)).tensor_split(len(plan))
        sizes = [len(group) for group in groups]
        payloads = [link.payload_symbols(k) for link, k in plan]
        rates = torch.tensor(payloads).repeat_interleave(torch.tensor(sizes)).to(job.device)
        with job.autocast():
            distinct = coder.distinct_symbols(sent, rates).split(sizes)
        evidence = []
        for (link, k), payload, group, own in zip(plan, payloads, groups, distinct, strict=True):
            start = first_image + int(group[0])
            heard = link.transmit(coder.fill(own, payload), snr_db[group], k=k, first_image=start)
            evidence.append(coder.evidence(heard))
        with job.autocast():
            rebuilt: Tensor = coder.receiver(torch.cat(evidence)).float()
        return rebuilt

    def objective(batch: Tensor, generator: torch.Generator) -> Step:
        def below(limit: int, count: int) -> Tensor:
            return torch.randint(limit, (count,), generator=generator)

        whole = latents[below(len(latents), len(batch)), train[batch]]
        kept = (torch.rand(whole.shape, generator=generator) >= recipe.dropout).to(job.device)
        sent = coder.centre + (whole - coder.centre) * kept / (1 - recipe.dropout)
        count = min(_RATES_PER_BATCH, len(batch))
        spread = (torch.arange(count) + torch.rand(count, generator=generator)) / count
        rates = (lowest * ((highest + 1) / lowest) ** spread).long().clamp(max=highest).tolist()
        chosen = [links[index] for index in below(len(links), count)]
        plan = [(link, usable(link, k)) for link, k in zip(chosen, rates, strict=True)]
        snr_db = torch.empty(len(batch)).uniform_(*recipe.snr_db, generator=generator)
        rebuilt = rebuild(sent, plan, snr_db, first_image=(1 + int(below(2**30, 1))) << 20)

        with job.autocast():
            logits = coder.head(rebuilt if recipe.labels else rebuilt.detach()).float()
        labels = examples.labels[train[batch]].to(job.device)
        loss = _task_loss(logits, labels, recipe.decisive * min(1, 2 * job.done))
        if recipe.labels:
            return loss, {}
        if means is not None:
            # The more room there is, the more of the latent's own detail is asked for.
            detail = (torch.tensor(rates).log() / math.log(highest + 1)).square()
            sizes = torch.tensor([len(group) for group in batch.tensor_split(count)])
            whole = means[batch].lerp(whole, detail.repeat_interleave(sizes)[:, None].to(whole))
        error = F.mse_loss(rebuilt, coder.standardise(whole))
        return loss + error, {"latent_error": error}

    def validate() -> Figures:
        sent = latents[0, validation]
        snr_db = torch.full((len(sent),), validation_snr_db(*recipe.snr_db))
        figures = {}
        for wanted in (8, math.floor(0.1 * examples.images[0].numel())):
            k = usable(links[0], min(max(wanted, lowest), highest))
            logits = coder.head(rebuild(sent, [(links[0], k)], snr_db, first_image=0))
            figures[f"accuracy_k{k}"] = examples.accuracy(logits)
        return figures

    job.fit(coder, recipe, len(train), objective, validate)
    return coder


def _task_loss(logits: Tensor, labels: Tensor, q: float) -> Tensor:
    """The mean of (1 − p^q)/q: cross-entropy as q goes to 0, and the expected error rate at 1."""
    if not q:
        return F.cross_entropy(logits, labels)
    return (-q * F.cross_entropy(logits, labels, reduction="none")).expm1().mean() / -q


def _new_coder(latents: Tensor, examples: Examples, recipe: CoderRecipe, job: Job) -> Coder:
    with job.initialising():
        coder = Coder(recipe.shape, latents.shape[1], len(examples.classes))
    # Rounded as they will be stored, since the first layer magnifies any change in them.
    coder.centre.copy_(latents.mean(0).half())
    coder.scale.copy_((latents.cpu() - coder.centre).square().mean().sqrt().clamp(min=1e-4).half())
    return coder


def _latents(encoder: nn.Module, examples: Examples, recipe: CoderRecipe, job: Job) -> Tensor:
    """`[1 + copies, images, width]`: of each image, then of its altered copies."""
    images = examples.images
    encoder.to(job.device)
    if isinstance(encoder, HubBackbone):
        encoder.model.to(job.dtype)
        with job.untimed():
            copies = [encoder.cached(images, job.counter("latents"))]
    else:
        copies = [outputs(encoder, images, job, on_progress=job.counter("latents"))]
    for copy in range(1, recipe.copies + 1):
        view = recipe.view, job.generator("copy", copy)
        copies.append(outputs(encoder, images, job, view, job.counter(f"latents of copy {copy}")))
    return torch.stack(copies)
