"""A fast decoder for Sionna's 5G LDPC codes.

Layered belief propagation in fixed point, one codeword in each lane of a vector. A codeword leaves
its lane once it meets every check or runs out of iterations, and the next one takes its place.
Lanes never interact, so a codeword's result does not depend on the batch.

Inside, a belief is `_UNIT` times log p(0)/p(1). As in Sionna, a belief of zero decides for 1.
"""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semlink.phy import lanes
from semlink.phy.errors import InputError
from semlink.phy.kernels import helper, kernel
from semlink.phy.lanes import WIDTH, Lanes, Rows, excess, high_product, load, store
from semlink.phy.sionna_fec import Encoder, graph, sent_positions
from semlink.phy.threads import in_threads

ITERATIONS = 11

# A bit joins at most 30 checks, so a belief stays within (20 + 30 * 16) * 64 = 32,000: an int16.
_UNIT = 64
_LLR_LIMIT = 20
_MESSAGE_LIMIT = 16 * _UNIT

# Rows of scratch memory: three runs as long as the largest check, of 19 bits, then two flags.
_SIZES, _BEFORE, _AFTER, _KEEP, _UNMET, _SCRATCH_ROWS = 0, 19, 38, 57, 58, 59

_Indices: TypeAlias = NDArray[np.uint32]


class LayeredDecoder:
    """A replacement for Sionna's `LDPC5GDecoder(encoder)`.

    The default number of `iterations` matches the block error rate of Sionna's 20 flooding
    iterations. More decode more blocks, and cost time only on blocks that fail.
    """

    def __init__(self, encoder: Encoder, iterations: int = ITERATIONS) -> None:
        if iterations < 1:
            raise InputError(f"iterations is {iterations}; it must be at least 1")
        self.encoder = encoder
        self.iterations = iterations
        checks = graph(encoder)
        # Checks with few punctured bits, then few bits, have most to say early on: they go first.
        punctured = checks[:, : 2 * encoder.z].getnnz(axis=1)
        checks = checks[np.lexsort((checks.getnnz(axis=1), punctured))]
        self._starts = checks.indptr.astype(np.uint32)
        self._bits = checks.indices.astype(np.uint32)
        self._length = checks.shape[1]
        self._sent = sent_positions(encoder)
        self._unsent = np.setdiff1d(np.arange(self._length), self._sent).astype(np.uint32)

    def __call__(self, llrs: Tensor) -> Tensor:
        """Decode LLRs `[..., n]`, log p(1)/p(0), to information bits `[..., k]`, float32 0 or 1."""
        k, n = self.encoder.k, self.encoder.n
        if llrs.shape[-1:] != (n,):
            raise InputError(f"the LLRs have shape {list(llrs.shape)}; the last axis must be {n}")
        words = llrs.detach().to("cpu", torch.float32).reshape(-1, n).numpy()
        decoded = np.empty((len(words), k), np.float32)

        def decode(share: slice) -> None:
            scaled = words[share].clip(-_LLR_LIMIT, _LLR_LIMIT)
            if np.isnan(scaled).any():
                raise InputError("an LLR is NaN; give 0 for a bit of which nothing is known")
            scaled *= -_UNIT
            _decode(
                np.rint(scaled, out=scaled).astype(np.int16, order="C"),
                self._sent,
                self._unsent,
                self._starts,
                self._bits,
                self.iterations,
                lanes.empty(self._length),
                lanes.empty(len(self._bits)),
                lanes.empty(_SCRATCH_ROWS),
                np.full(WIDTH, -1),
                np.zeros(WIDTH, np.int64),
                decoded[share],
            )

        in_threads(decode, len(words), least=WIDTH)
        return torch.from_numpy(decoded).reshape(*llrs.shape[:-1], k).to(llrs.device)


@helper
def _box_plus(a: Lanes, b: Lanes) -> Lanes:
    """The reliability of the sum of two bits: min(a, b) + f(a + b) - f(|a - b|).

    f(x) = log(1 + exp(-x)) is taken as log(2) (1 - x/5.5)^4 up to x = 5.5, within 0.02.
    """
    least = min(a, b)
    far, near = excess(352, a + b) * 30, excess(352, max(a, b) - least) * 30
    far, near = high_product(far, far), high_product(near, near)
    return excess(least + high_product(far, far), high_product(near, near))


@helper
def _update(
    first: np.int64,
    degree: np.int64,
    bits: _Indices,
    keep: Lanes,
    beliefs: Rows,
    messages: Rows,
    scratch: Rows,
) -> None:
    """Update the check with `degree` edges from `first`, at least two, and its bits' beliefs.

    Old messages count as zero in lanes where `keep` is 0. Each edge is sent the box-plus of the
    edges before it and the edges after it.
    """
    signs = keep & 0
    for i in range(degree):
        heard = load(beliefs, bits[np.uint64(first + i)]) - (load(messages, first + i) & keep)
        store(messages, first + i, heard)
        store(scratch, _SIZES + i, min(max(heard, 0 - heard), _MESSAGE_LIMIT))
        signs = signs ^ heard

    # The two recursions share a loop so that the CPU can overlap them.
    last = degree - 1
    before, after = load(scratch, _SIZES), load(scratch, _SIZES + last)
    for i in range(1, last):
        store(scratch, _BEFORE + i, before)
        store(scratch, _AFTER + last - i, after)
        before = _box_plus(before, load(scratch, _SIZES + i))
        after = _box_plus(after, load(scratch, _SIZES + last - i))

    for i in range(degree):
        if 0 < i < last:
            size = _box_plus(load(scratch, _BEFORE + i), load(scratch, _AFTER + i))
        else:
            size = before if i else after
        heard = load(messages, first + i)
        negative = (signs ^ heard) >> 15
        reply = (size ^ negative) - negative
        store(messages, first + i, reply)
        store(beliefs, bits[np.uint64(first + i)], heard + reply)


@kernel
def _decode(
    words: NDArray[np.int16],
    sent: _Indices,
    unsent: _Indices,
    starts: _Indices,
    bits: _Indices,
    iterations: int,
    beliefs: Rows,
    messages: Rows,
    scratch: Rows,
    held: NDArray[np.int64],
    ages: NDArray[np.int64],
    decoded: NDArray[np.float32],
) -> None:
    """Decode `words` into `decoded`. Check c joins `bits[starts[c] : starts[c + 1]]`.

    `held` is the word in each lane, or -1, and `ages` counts the iterations it has had.
    """
    loaded = finished = 0
    while finished < len(words):
        for lane in range(WIDTH):
            if held[lane] < 0 and loaded < len(words):
                for i in range(len(sent)):
                    beliefs[sent[i], lane] = words[loaded, i]
                for i in range(len(unsent)):
                    beliefs[unsent[i], lane] = 0
                held[lane], ages[lane] = loaded, 0
                scratch[_KEEP, lane] = 0
                loaded += 1

        keep = load(scratch, _KEEP)
        for check in range(len(starts) - 1):
            first, end = np.int64(starts[check]), np.int64(starts[check + 1])
            _update(first, end - first, bits, keep, beliefs, messages, scratch)

        unmet = keep & 0
        for check in range(len(starts) - 1):
            parity = keep & 0
            for edge in range(starts[check], starts[check + 1]):
                parity = parity ^ (load(beliefs, bits[edge]) - 1)
            unmet = unmet | parity
        store(scratch, _UNMET, unmet)
        store(scratch, _KEEP, keep | -1)

        for lane in range(WIDTH):
            ages[lane] += 1
            if held[lane] >= 0 and (scratch[_UNMET, lane] >= 0 or ages[lane] == iterations):
                word = np.uint64(held[lane])
                for i in range(decoded.shape[1]):
                    decoded[word, i] = beliefs[i, lane] <= 0
                held[lane] = -1
                finished += 1
