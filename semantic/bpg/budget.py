"""Rate control for a link: the best BPG picture that fits a number of bytes."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Literal, TypeVar

import numpy as np
from scipy.ndimage import gaussian_filter

from semlink.phy.errors import InputError
from semlink.phy.threads import thread_count
from semlink.semantic.bpg.bits import BitReader, pack, unpack
from semlink.semantic.bpg.codec import MAX_QP, check_qp, decode, layout_of
from semlink.semantic.bpg.colour import Pixels, to_planes
from semlink.semantic.bpg.container import Layout, parse
from semlink.semantic.bpg.encoder import encode_planes
from semlink.semantic.bpg.headers import Preamble, Slice
from semlink.semantic.bpg.search import finest_fit

__all__ = ["QPS", "Compressor", "Header"]

Header = Literal["shared", "sent"]
_T = TypeVar("_T")

BLUR_PIXELS = (0.6, 0.9, 1.4, 2.0, 3.0, 4.5, 7.0, 12.0)
"""Standard deviations of the Gaussian blurs that shrink a picture which is too large at QP 51."""
QPS = range(MAX_QP + 1 + len(BLUR_PIXELS))
"""The qualities that `fit` searches, best first: slice QPs 0 to 51, then 51 after each blur."""

MAX_CACHE_BYTES = 128 * 2**20
_ENTRY_BYTES = 320  # what Python spends on a cache entry beside the payload itself
_MAX_THREADS = 8
# A shared payload starts with 51 - QP in four bits, or with this value and the QP in six more.
_LONG_QP = 15
# Four bits of QP, and the nine bits that an arithmetic decoder reads before it decodes anything.
_SHORTEST_SHARED = 2


class Compressor:
    """Turns uint8 pictures of one `shape`, (C, H, W), into payloads within a budget, and back.

    With `header="sent"` a payload is a whole BPG file. With `"shared"` it is the QP and the
    arithmetic code alone; the rest of the file follows from the shape. No payload ends in a zero
    byte. Colour is coded as 4:4:4, and QPs are the slice's own, 3 below the same `bpgenc -q`.
    Encodes are remembered, up to `MAX_CACHE_BYTES`. Safe to share between threads.
    """

    def __init__(self, shape: tuple[int, int, int], header: Header = "shared") -> None:
        if header not in ("shared", "sent"):
            raise InputError(f"header is {header!r}; it must be 'shared' or 'sent'")
        self._layout = layout_of(shape)
        self.shape = self._layout.shape
        self.header = header
        self._cache = _Cache()

    def fit(self, pictures: Pixels, budget_bytes: int) -> list[bytes]:
        """For each of [N, C, H, W] pictures, the payload at the first of `QPS` to fit, or b"".

        A payload depends on its picture and the budget alone.
        """
        self._check(pictures)
        overhead = 0
        if self.header == "sent":
            overhead = len(_preamble(self._layout, MAX_QP).file(Slice(MAX_QP, b""))) - 1
        if budget_bytes < overhead + _SHORTEST_SHARED:
            return [b""] * len(pictures)

        def fit_one(index: int) -> bytes:
            payload = self._payloads(pictures[index])
            qp = finest_fit(lambda qp: len(payload(qp)) - overhead, budget_bytes - overhead, QPS)
            return b"" if qp is None else payload(qp)

        return _in_threads(fit_one, range(len(pictures)))

    def at_quality(self, pictures: Pixels, qps: Sequence[int]) -> Pixels:
        """[N, C, H, W] pictures as a receiver sees them, each coded at its own one of `QPS`."""
        self._check(pictures)
        if len(qps) != len(pictures):
            raise InputError(f"there are {len(pictures)} pictures but {len(qps)} QPs")
        for qp in qps:
            check_qp(qp, QPS[-1])
        result = np.empty_like(pictures)

        def code_one(index: int) -> None:
            result[index] = self.restore(self._payloads(pictures[index])(int(qps[index])))

        # In order of QP, so that each encoder is opened once.
        _in_threads(code_one, sorted(range(len(qps)), key=qps.__getitem__))
        return result

    def restore(self, payload: bytes) -> Pixels:
        """The uint8 [C, H, W] picture of a payload; InputError if it holds none of this shape."""
        file = self.to_file(payload)
        if (shape := parse(file).layout.shape) != self.shape:
            raise InputError(f"the payload holds a picture of shape {shape}, not {self.shape}")
        return decode(file)

    def to_file(self, payload: bytes) -> bytes:
        """The whole BPG file that a payload stands for."""
        if not payload:
            raise InputError("the payload is empty")
        if self.header == "sent":
            return payload
        coded = _from_shared(payload)
        return _preamble(self._layout, coded.qp).file(coded)

    def _payloads(self, picture: Pixels) -> Callable[[int], bytes]:
        """The function from one of `QPS` to this picture's payload."""
        digest = hashlib.blake2b(picture.tobytes(), digest_size=16).digest()

        def payload(qp: int) -> bytes:
            if (data := self._cache.get((digest, qp))) is None:
                planes = to_planes(_blurred(picture, qp), self._layout)
                preamble, coded = encode_planes(planes, self._layout, min(qp, MAX_QP))
                data = preamble.file(coded) if self.header == "sent" else _to_shared(coded)
                self._cache.put((digest, qp), data)
            return data

        return payload

    def _check(self, pictures: Pixels) -> None:
        if pictures.dtype != np.uint8 or pictures.shape[1:] != self.shape:
            raise InputError(
                f"expected uint8 pictures of shape {self.shape}, "
                f"not {pictures.dtype} of shape {pictures.shape[1:]}"
            )


class _Cache:
    """Payloads by picture digest and QP; the least recently used go first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[bytes, int], bytes] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["_Cache"], tuple[()]]:
        """A copy, such as one sent to a worker process, starts empty."""
        return _Cache, ()

    def get(self, key: tuple[bytes, int]) -> bytes | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: tuple[bytes, int], payload: bytes) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = payload
                self._bytes += len(payload) + _ENTRY_BYTES
            while self._bytes > MAX_CACHE_BYTES:
                self._bytes -= len(self._entries.popitem(last=False)[1]) + _ENTRY_BYTES


def _blurred(picture: Pixels, qp: int) -> Pixels:
    if qp <= MAX_QP:
        return picture
    sigma = BLUR_PIXELS[qp - MAX_QP - 1]
    return gaussian_filter(picture.astype(np.float64), sigma, axes=(1, 2)).round().astype(np.uint8)


@lru_cache(maxsize=256)
def _preamble(layout: Layout, qp: int) -> Preamble:
    """What both ends know, found by coding a blank picture."""
    return encode_planes(to_planes(np.zeros(layout.shape, np.uint8), layout), layout, qp)[0]


def _to_shared(coded: Slice) -> bytes:
    """The QP, then the code up to its stop bit: a one, so the last byte is never zero."""
    steps = MAX_QP - coded.qp
    qp_bits = f"{steps:04b}" if steps < _LONG_QP else f"{_LONG_QP:04b}{coded.qp:06b}"
    return pack(qp_bits + unpack(coded.code).rstrip("0"))


def _from_shared(payload: bytes) -> Slice:
    reader = BitReader(payload)
    steps = reader.take(4)
    qp = MAX_QP - steps if steps < _LONG_QP else reader.take(6)
    check_qp(qp)
    return Slice(qp, pack(reader.rest.rstrip("0")))


def _in_threads(work: Callable[[int], _T], indices: Sequence[int]) -> list[_T]:
    """`map` in threads, since x265 runs outside the interpreter lock."""
    with ThreadPoolExecutor(min(thread_count(), _MAX_THREADS)) as pool:
        return list(pool.map(work, indices))
