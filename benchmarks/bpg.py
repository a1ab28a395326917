"""Times BPG encoding, decoding and rate control, beside the plain way of doing each.

    python benchmarks/bpg.py

The plain way opens a new x265 encoder for every picture and finds each QP by bisection, in one
thread and remembering nothing. Decoding always uses a new decoder, so it has one row.
"""

import time
from bisect import bisect_left
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
from scipy.ndimage import gaussian_filter

from semlink.semantic.bpg import encoder
from semlink.semantic.bpg.budget import Compressor
from semlink.semantic.bpg.codec import MAX_QP, decode, encode
from semlink.semantic.bpg.colour import Pixels

QP = 35
# Pictures as [N, C, H, W], and the budgets in bytes that a sweep asks of each.
CASES = [
    ((100, 1, 28, 28), [30, 35, 40, 45, 55, 65, 80, 100, 125, 150, 200, 250]),
    ((40, 3, 32, 32), [32, 48, 64, 128, 256, 512]),
    ((2, 3, 256, 256), [1000, 2000, 4000]),
]


def textures(shape: tuple[int, ...]) -> Pixels:
    """Noise at several scales, mostly in brightness, which compresses much as photographs do."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(shape[0], 1, *shape[2:])) + 0.3 * rng.normal(size=shape)
    field = sum(s**1.5 * gaussian_filter(noise, s, axes=(2, 3)) for s in (0.5, 1, 2, 4, 8))
    return np.clip(128 + 55 * field / np.std(field), 0, 255).astype(np.uint8)


def bisect_qp(picture: Pixels, budget_bytes: int) -> int:
    return bisect_left(
        range(MAX_QP + 1), True, key=lambda qp: len(encode(picture, qp)) <= budget_bytes
    )


def report(label: str, count: int, work: Callable[[], object]) -> None:
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"  {label:<14}{1e3 * cpu / count:10.2f} ms CPU{1e3 * wall / count:10.2f} ms wall")


def run(pictures: Pixels, budgets: list[int]) -> None:
    print(f"{list(pictures.shape)}, per picture; fit covers {len(budgets)} budgets")
    files = [encode(picture, QP) for picture in pictures]
    compressor = Compressor(pictures[0].shape, "sent")
    report("decode", len(files), lambda: [decode(file) for file in files])
    report("encode", len(pictures), lambda: [encode(picture, QP) for picture in pictures])
    report("fit", len(pictures), lambda: [compressor.fit(pictures, size) for size in budgets])
    few = pictures[:8]
    with patch.object(encoder, "MAX_IDLE_ENCODERS", 0):
        encode(few[0], QP)  # closes the encoders still open
        report("encode, plain", len(pictures), lambda: [encode(p, QP) for p in pictures])
        report("fit, plain", len(few), lambda: [bisect_qp(p, b) for p in few for b in budgets])


if __name__ == "__main__":
    for shape, budgets in CASES:
        run(textures(shape), budgets)
