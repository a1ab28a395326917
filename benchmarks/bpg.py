"""BPG, beside the plain way: a new x265 encoder for each picture, and bisection for each budget."""

from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from inputs import cifar10
from measure import Job
from PIL import Image

from semlink.semantic.bpg import encoder
from semlink.semantic.bpg.budget import Compressor
from semlink.semantic.bpg.codec import MAX_QP, decode, encode
from semlink.semantic.bpg.colour import Pixels

QP = 35
BUDGETS = [32, 48, 64, 128, 256, 512]


def bisect_qp(picture: Pixels, budget_bytes: int) -> int:
    return bisect_left(
        range(MAX_QP + 1), True, key=lambda qp: len(encode(picture, qp)) <= budget_bytes
    )


def bpg(folder: Path, large: bool) -> Iterator[Job]:
    pictures, fresh = (
        cifar10(1024 if large else 64)[0],
        patch.object(encoder, "MAX_IDLE_ENCODERS", 0),
    )
    files, few = [encode(picture, QP) for picture in pictures], pictures[:16]
    count, compressor = f"{len(pictures):,} images", Compressor(pictures[0].shape, "sent")
    yield Job(
        f"BPG, encoding {count}",
        lambda: [encode(picture, QP) for picture in pictures],
        peer=fresh(lambda: [encode(picture, QP) for picture in pictures]),
        peer_name="a fresh codec each",
        repeat=True,
    )
    yield Job(f"BPG, decoding {count}", lambda: [decode(file) for file in files], repeat=True)
    yield Job(
        f"BPG, fitting {count} to 6 budgets",
        lambda: [compressor.fit(pictures, size) for size in BUDGETS],
        peer=fresh(lambda: [bisect_qp(picture, size) for picture in few for size in BUDGETS]),
        peer_name="fresh codecs and bisection",
        peer_share=len(few) / len(pictures),
    )
    side = round(len(pictures) ** 0.5)
    mosaic = np.block([list(row) for row in pictures.reshape(side, side, 3, 32, 32)])
    Image.fromarray(mosaic.transpose(1, 2, 0)).save(folder / "in.png")
    command = ["bpg", "encode", folder / "in.png", folder / "out.bpg", "--qp", QP]
    yield Job(f"BPG, encoding one picture of side {32 * side}", lambda: encode(mosaic, QP), command)
