"""Batches of images, and running networks on them with the same result at any batch size."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

from semlink.phy.errors import InputError
from semlink.phy.threads import in_threads, single_threaded_torch

_GPU_ROWS, _GPU_VALUES = 512, 2**22


def check_images(images: Tensor, shape: tuple[int, int, int]) -> None:
    """Refuse anything but one or more uint8 images of this shape."""
    if images.dtype != torch.uint8 or images.shape[1:] != shape or not len(images):
        raise InputError(
            f"images must be uint8 [images, {', '.join(map(str, shape))}], "
            f"not {images.dtype} {list(images.shape)}"
        )


def to_float(images: Tensor) -> Tensor:
    """uint8 images to float32 in [0, 1]."""
    return images.float() / 255


def fingerprint(*tensors: Tensor) -> str:
    """SHA-256 of the tensors' types, shapes and contents."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def infer(network: Callable[[Tensor], Tensor], rows: Tensor, size: int = 16) -> Tensor:
    """Apply a network to each row, always in pieces of `size` rows, each on one thread.

    Matrix kernels round differently for different shapes, which would let the batch size change
    a close decision. On a GPU every piece is larger.
    """
    if not rows.is_cpu:
        size = max(size, min(_GPU_ROWS, _GPU_VALUES // rows[0].numel()))
    pieces = list(rows.split(size))

    @torch.no_grad()
    def apply(share: slice) -> None:
        for index in range(len(pieces))[share]:
            piece = pieces[index]
            filler = piece[-1:].expand(size - len(piece), *piece.shape[1:])
            pieces[index] = network(torch.cat([piece, filler]))[: len(piece)]

    with single_threaded_torch():
        in_threads(apply, len(pieces), least=2 if rows.is_cpu else len(pieces))
    return torch.cat(pieces)
