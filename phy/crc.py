"""5G's transport block CRCs (3GPP TS 38.212, section 5.1)."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from semlink.phy.errors import InputError
from semlink.phy.kernels import kernel

_POLYNOMIALS = {2: 0x1_1021, 3: 0x1_86_4CFB}  # CRC16 and CRC24A, by size in bytes


def crc(messages: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """The CRC of each row of bytes: `[rows, length]` to `[rows, size]`, highest bit first.

    A `size` of 2 gives CRC16 and 3 gives CRC24A. The register starts at zero.
    """
    if size not in _POLYNOMIALS:
        raise InputError(f"the CRC size is {size} bytes; it must be 2 or 3")
    registers = np.zeros(len(messages), np.int64)
    _divide(np.ascontiguousarray(messages), _table(size), 8 * (size - 1), registers)
    return (registers[:, None] >> 8 * np.arange(size)[::-1]).astype(np.uint8)


@cache
def _table(size: int) -> NDArray[np.int64]:
    remainders = np.arange(256, dtype=np.int64) << 8 * (size - 1)
    for _ in range(8):
        remainders <<= 1
        remainders ^= (remainders >> 8 * size) * _POLYNOMIALS[size]
    return remainders


@kernel
def _divide(
    messages: NDArray[np.uint8], table: NDArray[np.int64], shift: int, registers: NDArray[np.int64]
) -> None:
    for row in range(len(messages)):
        register = 0
        for i in range(messages.shape[1]):
            rest = register & (1 << shift) - 1
            register = rest << 8 ^ table[register >> shift ^ messages[row, i]]
        registers[row] = register
