"""Independent random streams, each named by a key, from one seed."""

import hashlib


def derive_seed(seed: int, *key: int | str) -> int:
    """A 63-bit seed that depends on `seed` and `key` and on nothing else."""
    digest = hashlib.sha256("/".join(map(str, (seed, *key))).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
