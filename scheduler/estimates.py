"""Measuring the model's inputs: a table like Table II, and the L and μ of Appendix A-C."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, nn

from semlink.scheduler.channels import Array
from semlink.scheduler.ddpg import pace_at, seeded
from semlink.scheduler.errors import ScheduleError

_BATCH, _WIDTH, _SHRINK = 64, 32, 4


class _Autoencoder(nn.Module):
    """Convolutions around a linear bottleneck, of which any leading part can be decoded."""

    def __init__(self, shape: Sequence[int], dimension: int) -> None:
        super().__init__()
        channels, *sides = shape
        grid = _WIDTH, *(-(-side // _SHRINK) for side in sides)
        self.encoder = nn.Sequential(
            *(nn.Conv2d(channels, _WIDTH, 3, 2, 1), nn.SiLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, 2, 1)),
            *(nn.Flatten(), nn.Linear(int(np.prod(grid)), dimension)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(dimension, int(np.prod(grid))), nn.Unflatten(1, grid)),
            *(nn.Conv2d(_WIDTH, 2 * _WIDTH, 3, 1, 1), nn.SiLU()),
            *(nn.Conv2d(2 * _WIDTH, channels * _SHRINK**2, 3, 1, 1), nn.PixelShuffle(_SHRINK)),
        )

    def error(self, images: Tensor, kept: Tensor) -> Tensor:
        """The mean squared error of uint8 images, on pixels from 0 to 1."""
        pixels = images / 255 - 0.5
        latents = self.encoder(pixels)
        rebuilt = self.decoder(latents * (torch.arange(latents.shape[1]) < kept[:, None]))
        return F.mse_loss(rebuilt[..., : pixels.shape[2], : pixels.shape[3]], pixels)


def measure_compression(
    train: Array, held_out: Array, dimensions: Sequence[int], updates: int = 2000, seed: int = 0
) -> tuple[tuple[int, float], ...]:
    """Each dimension's σ² on `held_out`, as `DrgoSettings.compression` takes it.

    Both are uint8 `[images, C, H, W]`. One autoencoder is trained for all the dimensions.
    """
    sizes, values = sorted(set(dimensions)), int(np.prod(train.shape[1:]))
    if not sizes or sizes[0] < 1 or sizes[-1] > values:
        raise ScheduleError(f"dimensions must be from 1 to {values}, the values in an image")
    with seeded(seed):
        model, choices = _Autoencoder(train.shape[1:], sizes[-1]), torch.tensor(sizes)
        optimiser = torch.optim.Adam(model.parameters(), fused=True)
        for update in range(updates):
            images = torch.tensor(train[torch.randint(len(train), (_BATCH,)).numpy()])
            optimiser.param_groups[0]["lr"] = 2e-3 * pace_at(update / updates)
            optimiser.zero_grad()
            model.error(images, choices[torch.randint(len(sizes), (_BATCH,))]).backward()
            optimiser.step()

    @torch.no_grad()
    def variance(size: int) -> float:
        pieces = torch.tensor(held_out).split(256)
        total = sum(len(piece) * model.error(piece, torch.tensor([size])) for piece in pieces)
        return float(total / len(held_out))

    return tuple((size, variance(size)) for size in sizes)


def hessian_extremes(
    loss: Callable[[], Tensor], weights: Sequence[Tensor], seed: int = 0
) -> tuple[float, float]:
    """The least and the greatest eigenvalue of a loss's Hessian: μ and L at these weights.

    Lanczos iteration on Hessian-vector products, so the matrix is never formed. A negative μ means
    that the loss is not convex there.
    """
    slopes = torch.autograd.grad(loss(), weights, create_graph=True)
    slope = torch.cat([part.flatten() for part in slopes])

    def product(vector: Array) -> Array:
        along = slope @ torch.tensor(vector.ravel(), dtype=slope.dtype)
        parts = torch.autograd.grad(along, weights, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]).double().numpy()

    size = len(slope)
    if size < 4:
        values = np.linalg.eigvalsh([product(column) for column in np.eye(size)])
    else:
        hessian = LinearOperator((size, size), product, dtype=np.float64)
        start = np.random.default_rng(seed).standard_normal(size)
        values = eigsh(hessian, 2, which="BE", v0=start, tol=1e-3, return_eigenvectors=False)
    return float(values.min()), float(values.max())


def classifier_curvature(images: Array, labels: Array, seed: int = 0) -> tuple[float, float]:
    """μ and L as the paper estimates them: of an untrained convolutional classifier's loss."""
    pixels, truth = torch.tensor(images) / 255, torch.tensor(labels).long()
    pixels = (pixels - pixels.mean()) / pixels.std().clamp(min=1e-6)
    with seeded(seed):
        model = nn.Sequential(
            *(nn.Conv2d(images.shape[1], 16, 3, 2, 1), nn.SiLU(), nn.Conv2d(16, 32, 3, 2, 1)),
            *(nn.SiLU(), nn.Flatten(), nn.LazyLinear(int(truth.max()) + 1)),
        )
        model(pixels[:1])
    return hessian_extremes(
        lambda: F.cross_entropy(model(pixels), truth), list(model.parameters()), seed
    )
