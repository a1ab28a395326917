"""The LDPC decoder and the whole transport block, beside Sionna's.

Sionna gets fewer words, in the small batches that suit it best. Compiling is not timed.
"""

import random
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import torch
from measure import Job
from torch import Tensor

from semlink.phy import sionna_fec
from semlink.phy.layered import LayeredDecoder
from semlink.phy.qam import Qam
from semlink.phy.transport import Transport

# Symbols, bits a symbol, code rate, and an SNR in dB at which about a tenth of the blocks fail
CASES = [
    (80, 2, Fraction(1, 2), 2.0),
    (500, 2, Fraction(1, 5), -3.3),
    (512, 2, Fraction(3, 4), 4.4),
    (512, 4, Fraction(1, 2), 6.4),
    (200, 8, Fraction(9, 10), 24.3),
    (4224, 4, Fraction(1, 2), 6.25),
]
WORDS, SIONNA_WORDS = 512, 32


def awgn(symbols: Tensor, snr_db: float) -> tuple[Tensor, Tensor]:
    variance = torch.full(symbols.shape, 10 ** (-snr_db / 10))
    return symbols + variance.sqrt() * torch.randn_like(symbols), variance


def _jobs(symbols: int, m: int, code_rate: Fraction, snr_db: float) -> Iterator[Job]:
    k = int(symbols * m * code_rate)
    encoder = sionna_fec.ldpc_encoder(k, symbols * m, m)
    mapper, demapper = sionna_fec.mapper(m), sionna_fec.demapper(m)
    layered, flooding = LayeredDecoder(encoder), sionna_fec.ldpc_decoder(encoder)
    transport = Transport(symbols, m, code_rate)

    bits = torch.randint(2, (WORDS, k)).float()
    payloads = [random.randbytes(transport.capacity_bytes) for _ in range(WORDS)]
    sent = torch.cat([mapper(encoder(part)) for part in bits.split(SIONNA_WORDS)])
    few = SIONNA_WORDS if k < 4000 else SIONNA_WORDS // 4
    job = partial(Job, peer_name="Sionna", peer_share=few / WORDS, repeat=True)
    name = f"LDPC ({k}, {symbols * m}), graph {1 if encoder.k_ldpc == 22 * encoder.z else 2}"
    for below_db in (0, 8):
        llrs = Qam(m).llrs(*awgn(sent, snr_db - below_db))
        bler = (layered(llrs) != bits).any(1).float().mean()
        yield job(
            f"{name}, BLER {bler:.2f}", partial(layered, llrs), peer=partial(flooding, llrs[:few])
        )
    yield job(
        f"{name}, with encoder and {2**m}-QAM",
        lambda: transport.decode(*awgn(transport.encode(payloads), snr_db)),
        peer=lambda: flooding(demapper(*awgn(mapper(encoder(bits[:few])), snr_db))),
    )


def ldpc(folder: Path, large: bool) -> Iterator[Job]:
    """512 words of the short codes, or of the long one."""
    torch.manual_seed(0)
    random.seed(0)
    for case in CASES[-1:] if large else CASES[:-1]:
        yield from _jobs(*case)
