"""A frozen network's outputs for many images, and the nearest-neighbour probe on them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.semantic.batches import to_float
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.loop import Figures, Job
from semlink.semantic.training.recipe import View
from semlink.semantic.training.views import random_view

_BATCH = 128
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
    results = []
    for start in range(0, len(images), _BATCH):
        pictures = to_float(images[start : start + _BATCH].to(job.device))
        if view:
            pictures = random_view(pictures, *view)
        with job.autocast():
            results.append(network(pictures).float().cpu())
        on_progress(start + len(pictures), len(images))
    return torch.cat(results)


def neighbour_probe(encoder: nn.Module, examples: Examples, job: Job) -> Figures:
    """Validation accuracy of a weighted vote among the nearest of 5,000 training latents."""
    train, validation = examples.split()
    train = train[:_PROBE_BANK]
    bank, queries = (outputs(encoder, examples.images[rows], job) for rows in (train, validation))
    similarity = F.normalize(queries - bank.mean(0)) @ F.normalize(bank - bank.mean(0)).T
    nearest = similarity.topk(min(_PROBE_NEIGHBOURS, len(bank)))
    votes = torch.zeros(len(queries), len(examples.classes))
    votes.scatter_add_(1, examples.labels[train][nearest.indices], (nearest.values / 0.1).exp())
    return {"probe_accuracy": examples.accuracy(votes)}
