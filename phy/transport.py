"""One image's bytes in exactly k symbols: scrambling, CRC, segmentation, 5G LDPC and QAM."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from semlink.phy import sionna_fec
from semlink.phy.crc import crc
from semlink.phy.errors import InputError
from semlink.phy.layered import LayeredDecoder
from semlink.phy.qam import Floats, Qam, axes
from semlink.phy.rescale import Rescaler
from semlink.phy.sionna_fec import BaseGraph
from semlink.phy.systematic import SystematicEncoder

MAX_CODE_RATE = Fraction(948, 1024)  # 5G's highest

_SHORT_BYTES = 478  # the longest payload that 5G protects with a 16-bit CRC
_MOST_BITS = {"bg1": 8448, "bg2": 3840}
_MOST_EXPANSION = {"bg1": 3, "bg2": 5}  # 1 / the lowest rate


@dataclass(frozen=True)
class _Segments:
    """`count` codewords in a row, each of `bits` information bits in `symbols` channel uses.

    A codeword fills `coded` symbols, which repeat if there is room for more.
    """

    count: int
    bits: int
    symbols: int
    coded: int
    base_graph: BaseGraph


class Transport:
    """A transport block of `k` complex symbols, at a code rate of at most `code_rate`.

    `code_rate` is above 0 and at most 948/1024, and counts the CRC as information.
    `capacity_bytes` is the room for a payload. It is 0 if `k` is too small: then `encode` gives
    filler and `decode` gives None. `iterations` replaces the decoder's default number. Sionna's
    decoder runs on `device`, and all else on the CPU.
    """

    def __init__(
        self,
        k: int,
        bits_per_symbol: int,
        code_rate: Fraction,
        decoder: Literal["layered", "sionna"] = "layered",
        iterations: int | None = None,
        device: str = "cpu",
    ) -> None:
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k is {k!r}; it must be a whole number of symbols, at least 1")
        if not 0 < code_rate <= MAX_CODE_RATE:
            raise InputError(
                f"code_rate is {code_rate}; it must be above 0 and at most 948/1024 (0.925)"
            )
        if decoder not in ("layered", "sionna"):
            raise InputError(f"decoder is {decoder!r}; it must be 'layered' or 'sionna'")
        if iterations is not None and iterations < 1:
            raise InputError(f"iterations is {iterations}; it must be at least 1")
        self._qam = Qam(bits_per_symbol)
        self.k = int(k)
        self.bits_per_symbol = self._qam.bits_per_symbol
        self.code_rate = code_rate
        self.decoder = decoder
        self.iterations = iterations
        self.device = device

        room = int(self.k * self.bits_per_symbol * code_rate) // 8
        self._crc_bytes = 3 if room - 3 > _SHORT_BYTES else 2
        self.capacity_bytes = max(0, min(room - 2, _SHORT_BYTES), room - 3)

    def encode(self, payloads: Sequence[bytes]) -> Tensor:
        """Payloads of at most `capacity_bytes` to complex64 `[images, k]`, unit power a row."""
        longest = max(map(len, payloads), default=0)
        if longest > self.capacity_bytes:
            raise InputError(
                f"a payload has {longest} bytes; the limit is {self.capacity_bytes} "
                f"in {self.k} symbols of {self.bits_per_symbol} bits at rate {self.code_rate}"
            )
        images = len(payloads)
        if not (images and self.capacity_bytes):
            return torch.ones(images, self.k, dtype=torch.complex64)

        padded = b"".join(payload.ljust(self.capacity_bytes, b"\0") for payload in payloads)
        scrambled = np.frombuffer(padded, np.uint8).reshape(images, -1) ^ self._scrambler
        bits = np.unpackbits(np.hstack([scrambled, self._checksum(scrambled)]), axis=1)
        parts = _split(bits, [run.count * run.bits for run in self._segments])
        coded = [
            self._blocks(run)[0](part.reshape(-1, run.bits)).reshape(images, -1)
            for run, part in zip(self._segments, parts, strict=True)
        ]
        symbols = self._qam.map(torch.from_numpy(np.hstack(coded))).numpy().take(self._order, 1)
        power = 2 * np.square(symbols.view(np.float32)).mean(axis=1, dtype=np.float64)
        return torch.from_numpy(symbols * (power[:, None] ** -0.5).astype(np.float32))

    def decode(self, symbols: Tensor, noise_variance: Tensor) -> list[bytes | None]:
        """Each image's payload less its trailing zero bytes, or None where the CRC fails.

        `symbols` is complex64 `[images, k]`: what was sent plus noise, whose variance per complex
        symbol is `noise_variance`, float32 `[images, k]`. An infinite variance erases a symbol.
        """
        if symbols.shape[1:] != (self.k,):
            raise InputError(
                f"the symbols have shape {list(symbols.shape)}; it must be [images, {self.k}]"
            )
        values, weights = axes(symbols, noise_variance)
        images = len(symbols)
        if not (images and self.capacity_bytes):
            return [None] * images

        llrs = self._qam.demap(*self._rescaler(*self._combine(values, weights)))
        sizes = [run.count * run.coded * self.bits_per_symbol for run in self._segments]
        bits = [
            self._blocks(run)[1](torch.from_numpy(part.reshape(images * run.count, -1))).numpy() > 0
            for run, part in zip(self._segments, _split(llrs, sizes), strict=True)
        ]
        block = np.packbits(np.hstack([part.reshape(images, -1) for part in bits]), axis=1)
        scrambled, checksum = np.hsplit(block, [self.capacity_bytes])
        passed = (self._checksum(scrambled) == checksum).all(axis=1)
        return [
            payload.tobytes().rstrip(b"\0") if ok else None
            for payload, ok in zip(scrambled ^ self._scrambler, passed, strict=True)
        ]

    def _checksum(self, scrambled: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The CRC with its last bit flipped.

        Both polynomials give a block an even number of ones. The flip makes it odd, so a decoder
        that answers all zeros or all ones never passes.
        """
        checksum = crc(scrambled, self._crc_bytes)
        checksum[:, -1] ^= 1
        return checksum

    def _combine(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Merge the copies of repeated symbols by maximum-ratio combining."""
        if self._order[-1] == self.k - 1:
            return values, weights
        sums, totals = ((self._merge @ x.T).T.copy() for x in (values * weights, weights))
        return np.divide(sums, totals, out=sums, where=totals > 0), totals

    def _blocks(self, run: _Segments) -> tuple[SystematicEncoder, sionna_fec.Decoder]:
        code = run.bits, run.coded * self.bits_per_symbol, self.bits_per_symbol, run.base_graph
        return _blocks(*code, self.decoder, self.iterations, self.device)

    @cached_property
    def _segments(self) -> list[_Segments]:
        """The fewest codewords that hold the block, sharing its bits and symbols evenly."""
        bits = 8 * (self.capacity_bytes + self._crc_bytes)
        base_graph = _base_graph(bits, self.k * self.bits_per_symbol, self.code_rate)
        count = -(-bits // _MOST_BITS[base_graph])
        shares = (((bits + i) // count, (self.k + i) // count) for i in range(count))
        segments = []
        for (size, symbols), run in groupby(shares):
            coded = min(symbols, _MOST_EXPANSION[base_graph] * size // self.bits_per_symbol)
            segments.append(_Segments(len(list(run)), size, symbols, coded, base_graph))
        return segments

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """The coded symbol that each of the k channel uses carries."""
        order, start = [], 0
        for run in self._segments:
            for _ in range(run.count):
                order.append(start + np.arange(run.symbols) % run.coded)
                start += run.coded
        return np.concatenate(order)

    @cached_property
    def _merge(self) -> "csr_array[np.float32]":
        """Adds up each coded symbol's copies, on both axes."""
        targets = (2 * self._order[:, None] + np.arange(2)).ravel()
        return csr_array((np.ones(2 * self.k, np.float32), (targets, np.arange(2 * self.k))))

    @cached_property
    def _scrambler(self) -> NDArray[np.uint8]:
        return np.frombuffer(hashlib.shake_128(b"semlink").digest(self.capacity_bytes), np.uint8)

    @cached_property
    def _rescaler(self) -> Rescaler:
        return Rescaler(self._qam.levels, int(self._order.max()) + 1)


def _split(rows: NDArray[Any], sizes: list[int]) -> list[NDArray[Any]]:
    return np.hsplit(rows, np.cumsum(sizes[:-1], dtype=int))


def _base_graph(bits: int, coded_bits: int, code_rate: Fraction) -> BaseGraph:
    """Graph 2 for low rates and short blocks, much as in 5G (TS 38.212, section 7.2.2).

    5G keeps graph 2 for short blocks at any rate, but at high rates so little of its parity is
    sent that it loses up to 1.4 dB to graph 1, and can fail without noise.
    """
    if code_rate < Fraction(1, 3):  # graph 1 could only repeat itself
        return "bg2"
    highest = 0.87 if bits <= 96 else 0.77 if bits <= 292 else 0.67 if bits <= 3840 else 0
    return "bg2" if bits <= highest * coded_bits else "bg1"


@lru_cache(maxsize=64)
def _blocks(
    k: int,
    n: int,
    bits_per_symbol: int,
    base_graph: BaseGraph,
    decoder: str,
    iterations: int | None,
    device: str,
) -> tuple[SystematicEncoder, sionna_fec.Decoder]:
    code = sionna_fec.ldpc_encoder(k, n, bits_per_symbol, base_graph)
    build = (
        LayeredDecoder if decoder == "layered" else partial(sionna_fec.ldpc_decoder, device=device)
    )
    return SystematicEncoder(code), build(code) if iterations is None else build(code, iterations)
