"""Time the LDPC decoder and the whole transport block beside plain Sionna, on equal threads.

Sionna gets fewer words, in the small batches that suit it best. Compiling is not timed.
"""

import argparse
import random
import time
from collections.abc import Callable
from fractions import Fraction

import torch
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


def rate_mbit_s(bits: int, run: Callable[[], object]) -> float:
    """From the faster of two runs, by the wall clock."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return bits / min(seconds) / 1e6


def awgn(symbols: Tensor, snr_db: float) -> tuple[Tensor, Tensor]:
    variance = torch.full(symbols.shape, 10 ** (-snr_db / 10))
    return symbols + variance.sqrt() * torch.randn_like(symbols), variance


def compare(symbols: int, m: int, code_rate: Fraction, snr_db: float) -> None:
    k = int(symbols * m * code_rate)
    encoder = sionna_fec.ldpc_encoder(k, symbols * m, m)
    mapper, demapper = sionna_fec.mapper(m), sionna_fec.demapper(m)
    layered, flooding = LayeredDecoder(encoder), sionna_fec.ldpc_decoder(encoder)
    transport = Transport(symbols, m, code_rate)

    bits = torch.randint(2, (WORDS, k)).float()
    payloads = [random.randbytes(transport.capacity_bytes) for _ in range(WORDS)]
    sent = torch.cat([mapper(encoder(part)) for part in bits.split(SIONNA_WORDS)])
    waterfall, hopeless = (Qam(m).llrs(*awgn(sent, snr)) for snr in (snr_db, snr_db - 8))
    few = SIONNA_WORDS if k < 4000 else SIONNA_WORDS // 4
    bler = (layered(waterfall) != bits).any(1).float().mean()

    for name, ours, theirs in [
        (
            f"decoder, BLER {bler:.2f}",
            lambda: layered(waterfall),
            lambda: flooding(waterfall[:few]),
        ),
        ("decoder, all fail", lambda: layered(hopeless), lambda: flooding(hopeless[:few])),
        (
            "whole chain",
            lambda: transport.decode(*awgn(transport.encode(payloads), snr_db)),
            lambda: flooding(demapper(*awgn(mapper(encoder(bits[:few])), snr_db))),
        ),
    ]:
        fast, slow = rate_mbit_s(WORDS * k, ours), rate_mbit_s(few * k, theirs)
        code = f"({k}, {symbols * m}) {2**m}-QAM"
        print(f"{code:22}{name:20}{fast:9.1f}{slow:9.3f}{fast / slow:7.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    torch.set_num_threads(parser.parse_args().threads)
    torch.manual_seed(0)
    random.seed(0)
    print(f"{'Information Mbit/s':42}{'semlink':>9}{'Sionna':>9}{'ratio':>7}")
    for case in CASES:
        compare(*case)


if __name__ == "__main__":
    main()
