"""Trains the classifier that judges decoded pictures, on clean, BPG-compressed and noisy ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from semlink.semantic.architecture import Compact, ResNet34
from semlink.semantic.backbones import classifier
from semlink.semantic.batches import to_float
from semlink.semantic.bpg.budget import QPS, Compressor
from semlink.semantic.rivals.linear import analogue_pictures
from semlink.semantic.training.examples import Examples
from semlink.semantic.training.features import outputs
from semlink.semantic.training.loop import Figures, Job
from semlink.semantic.training.recipe import ClassifierRecipe
from semlink.semantic.training.views import random_view

_FINEST_QP = 22  # finer pictures look like clean ones to a classifier
_IMAGES_PER_CALL = 1000


def train_classifier(
    architecture: Compact | ResNet34,
    start: nn.Module | None,
    examples: Examples,
    recipe: ClassifierRecipe,
    job: Job,
) -> nn.Module:
    """Train from new weights, or from the backbone `start`."""
    train, validation = examples.split()
    copies = [_compressed(examples.images, job, copy + 1) for copy in range(recipe.copies)]
    versions = torch.stack([examples.images, *copies]).to(job.device)
    labels = examples.labels.to(job.device)
    with job.initialising():
        network = classifier(architecture, examples.images.shape[1], len(examples.classes))
    if start is not None:
        network[0].load_state_dict(start.state_dict())
    network.to(job.device)

    def objective(batch: Tensor, generator: torch.Generator) -> tuple[Tensor, Figures]:
        version = torch.randint(1, len(versions), batch.shape, generator=generator)
        draw = torch.rand(batch.shape, generator=generator)
        version *= draw >= recipe.clean + recipe.analogue
        rows, version, analogue = (
            part.to(job.device, non_blocking=True)
            for part in (train[batch], version, draw < recipe.analogue)
        )
        pictures = to_float(versions[version, rows])
        if recipe.analogue:
            pictures = analogue_pictures(pictures, generator).where(
                analogue.view(-1, 1, 1, 1), pictures
            )
        pictures = random_view(pictures, recipe.view, generator)
        with job.autocast():
            logits = network(pictures).float()
        return F.cross_entropy(logits, labels[rows], label_smoothing=0.1), {}

    def validate() -> Figures:
        clean, compressed = (outputs(network, images, job) for images in versions[:2, validation])
        return {"accuracy": examples.accuracy(clean), "accuracy_bpg": examples.accuracy(compressed)}

    job.fit(network, recipe, len(train), objective, validate)
    return network


def _compressed(images: Tensor, job: Job, copy: int) -> Tensor:
    """Each image after BPG at a random QP."""
    channels, height, width = images.shape[1:]
    compressor = Compressor((channels, height, width))
    generator, count = job.generator("copy", copy), job.counter(f"BPG copy {copy}")
    qps = torch.randint(_FINEST_QP, max(QPS) + 1, (len(images),), generator=generator)
    result = torch.empty_like(images)
    for first in range(0, len(images), _IMAGES_PER_CALL):
        rows = slice(first, first + _IMAGES_PER_CALL)
        pictures = compressor.at_quality(images[rows].numpy(), qps[rows].tolist())
        result[rows] = torch.from_numpy(pictures)
        count(first + len(pictures), len(images))
    return result
