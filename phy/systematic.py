"""A fast encoder for Sionna's 5G LDPC codes."""

import numpy as np
from numpy.typing import NDArray

from semlink.phy.sionna_fec import Encoder, graph, sent_positions


class SystematicEncoder:
    """Gives the codewords of Sionna's `encoder` by solving its checks for a whole batch at once.

    Sums run in uint8, whose overflow keeps their parity.
    """

    def __init__(self, encoder: Encoder) -> None:
        k, z = encoder.k, encoder.z
        checks = graph(encoder).astype(np.uint8)
        self._z = z
        self._core = checks[: 4 * z, :k]
        self._first = checks[: 4 * z, k : k + z]
        self._extension = checks[4 * z :, : k + 4 * z]
        self._sent = sent_positions(encoder)
        # Adding the four rows of core checks cancels all parity bits but the first z, rotated.
        rotation = self._first.toarray().reshape(4, z, z).sum(axis=0) % 2
        self._unrotate = rotation.argmax(axis=0)

    def __call__(self, bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Encode bits `[words, k]` to rate-matched, interleaved bits `[words, n]`."""
        message = np.ascontiguousarray(bits.T)
        sums = (self._core @ message).reshape(4, self._z, len(bits))
        first = np.bitwise_xor.reduce(sums)[self._unrotate]
        # The other core parity bits form a staircase.
        sums ^= (self._first @ first).reshape(sums.shape)
        word = np.concatenate([message, first, *np.bitwise_xor.accumulate(sums[:3])])
        word = np.concatenate([word, self._extension @ word])
        return np.ascontiguousarray(word[self._sent].T) & np.uint8(1)
