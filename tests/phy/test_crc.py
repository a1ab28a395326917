import binascii

import numpy as np
import pytest

from semlink.phy.crc import crc
from semlink.phy.errors import InputError


@pytest.mark.parametrize(("size", "check"), [(2, "31c3"), (3, "cde703")])
def test_catalogue_check_values(size, check):
    """CRC-16/XMODEM and CRC-24/LTE-A."""
    assert crc(np.array([list(b"123456789")], np.uint8), size).tobytes().hex() == check


def test_each_row_gets_the_standard_librarys_crc16():
    messages = np.random.default_rng(0).integers(256, size=(20, 300), dtype=np.uint8)
    expected = [binascii.crc_hqx(row.tobytes(), 0).to_bytes(2) for row in messages]
    assert [row.tobytes() for row in crc(messages, 2)] == expected


@pytest.mark.parametrize("size", [2, 3])
def test_a_checked_block_has_even_weight(size):
    """Transport relies on this to refuse all-zero and all-one blocks."""
    messages = np.eye(64, dtype=np.uint8)
    blocks = np.hstack([messages, np.unpackbits(crc(np.packbits(messages, axis=1), size), axis=1)])
    assert not (blocks.sum(axis=1) % 2).any()


def test_other_sizes_are_refused():
    with pytest.raises(InputError, match="4 bytes; it must be 2 or 3"):
        crc(np.zeros((1, 1), np.uint8), 4)
