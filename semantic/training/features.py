"""A frozen network's outputs for many images, and their nearest neighbours."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.semantic.batches import to_float
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.loop import Figures, Job
from semlink.semantic.training.recipe import View
from semlink.semantic.training.views import random_view

_BATCH, _GPU_BATCH = 128, 1024
_FULL_BATCH_PIXELS = 96 * 96  # larger images come in smaller batches
_NEIGHBOUR_BANK = 50_000
_PROBE_BANK = 5000
_PROBE_NEIGHBOURS = 20


@torch.no_grad()
def outputs(
    network: nn.Module,
    images: Tensor,
    job: Job,
    view: tuple[View, torch.Generator] | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tensor:
    """float32 `[images, width]`, on the CPU, for uint8 images or for a random view of them."""
    results, size = [], _BATCH if job.device == "cpu" else _GPU_BATCH
    size = max(1, min(size, size * _FULL_BATCH_PIXELS // images[0, 0].numel()))
    for start in range(0, len(images), size):
        pictures = to_float(images[start : start + size].to(job.device))
        if view:
            pictures = random_view(pictures, *view)
        with job.autocast():
            results.append(network(pictures).float().cpu())
        on_progress(start + len(pictures), len(images))
    return torch.cat(results)


def neighbour_means(features: Tensor, neighbours: int) -> Tensor:
    """For each row of `[images, width]`, the mean of the nearest by cosine among the first 50,000,
    so that the time stays linear."""
    directions = F.normalize(features - features.mean(0))
    bank = directions[:_NEIGHBOUR_BANK]
    nearest = ((some @ bank.T).topk(min(neighbours, len(bank))) for some in directions.split(512))
    return torch.cat([F.embedding_bag(found.indices, features) for found in nearest])


def neighbour_probe(encoder: nn.Module, examples: Examples, job: Job) -> Figures:
    """Validation accuracy of a weighted vote among the nearest of 5,000 training latents."""
    if len(examples.labels.unique()) < 2:  # unlabelled images, or masks
        return {}
    train, validation = examples.split()
    train = train[:_PROBE_BANK]
    bank, queries = (
        outputs(encoder, examples.images[rows], job).to(job.device) for rows in (train, validation)
    )
    similarity = F.normalize(queries - bank.mean(0)) @ F.normalize(bank - bank.mean(0)).T
    values, nearest = (part.cpu() for part in similarity.topk(min(_PROBE_NEIGHBOURS, len(bank))))
    votes = torch.zeros(len(queries), len(examples.classes))
    votes.scatter_add_(1, examples.labels[train][nearest], (values / 0.1).exp())
    return {"probe_accuracy": examples.accuracy(votes)}
