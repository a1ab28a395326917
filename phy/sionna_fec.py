"""The typed adapter for Sionna's LDPC and mapping blocks.

Each block is single precision, and by default on the CPU, whatever Sionna's configuration says.
"""

import warnings
from collections.abc import Callable
from typing import Literal, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from semlink.phy.sionna_state import isolated

BaseGraph: TypeAlias = Literal["bg1", "bg2"]
Decoder: TypeAlias = Callable[[Tensor], Tensor]

_PLAIN = {"precision": "single", "device": "cpu"}


class Encoder(Protocol):
    """What we use of Sionna's `LDPC5GEncoder`: float32 bits `[..., k]` to `[..., n]`."""

    k: int
    n: int
    z: int
    k_ldpc: int
    pcm: csr_matrix
    num_bits_per_symbol: int | None
    out_int: Tensor

    def __call__(self, bits: Tensor, /) -> Tensor: ...


def ldpc_encoder(
    k: int,
    n: int,
    bits_per_symbol: int | None,
    base_graph: BaseGraph | None = None,
    device: str = "cpu",
) -> Encoder:
    """The 5G code of `k` bits in `n`, interleaved for `bits_per_symbol` unless that is None."""
    with isolated(), warnings.catch_warnings():
        from sionna.phy.fec.ldpc import LDPC5GEncoder

        # Splitting a block at 5G's highest rate can leave a codeword a few bits above it.
        warnings.filterwarnings("ignore", "Effective coderate")
        return cast(
            Encoder, LDPC5GEncoder(k, n, bits_per_symbol, base_graph, **_PLAIN | {"device": device})
        )


def graph(encoder: Encoder) -> csr_matrix:
    """The parity-check matrix of what is sent: `[checks, k + checks]`, information bits first.

    Filler bits are known zeros. Past the 4z core checks, each check has a parity bit of its own,
    and says nothing if that is not sent. Both are left out.
    """
    checks = max(4 * encoder.z, 2 * encoder.z + encoder.n - encoder.k)
    return encoder.pcm[:checks][:, np.r_[: encoder.k, encoder.k_ldpc : encoder.k_ldpc + checks]]


def sent_positions(encoder: Encoder) -> NDArray[np.uint32]:
    """The column of `graph` that each of the n sent bits comes from. The first 2z are not sent."""
    order = encoder.out_int.cpu().numpy() if encoder.num_bits_per_symbol else np.arange(encoder.n)
    return (2 * encoder.z + order).astype(np.uint32)


def ldpc_decoder(encoder: Encoder, iterations: int = 20, device: str = "cpu") -> Decoder:
    """Sionna's default decoder, on `device`: LLRs `[..., n]` to float32 bits `[..., k]`."""
    if device != "cpu":  # Sionna wants the encoder there too
        base_graph: BaseGraph = "bg1" if encoder.k_ldpc == 22 * encoder.z else "bg2"
        code = encoder.k, encoder.n, encoder.num_bits_per_symbol, base_graph
        encoder = ldpc_encoder(*code, device)
    with isolated():
        from sionna.phy.fec.ldpc import LDPC5GDecoder

        block = LDPC5GDecoder(encoder, num_iter=iterations, precision="single", device=device)
    return lambda llrs: block(llrs.to(device)).to(llrs.device)


def mapper(bits_per_symbol: int) -> Callable[[Tensor], Tensor]:
    """Sionna's QAM mapper: bits `[..., k * bits_per_symbol]` to complex64 `[..., k]`."""
    with isolated():
        from sionna.phy.mapping import Mapper

        return cast(Callable[[Tensor], Tensor], Mapper("qam", bits_per_symbol, **_PLAIN))


def demapper(bits_per_symbol: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Sionna's exact QAM demapper: symbols and noise variances `[..., k]` to LLRs."""
    with isolated():
        from sionna.phy.mapping import Demapper

        block = Demapper("app", "qam", bits_per_symbol, **_PLAIN)
        return cast(Callable[[Tensor, Tensor], Tensor], block)
