import csv
import os
import random
import subprocess
import sys

import pytest
import torch
from scipy.stats import binomtest

from semlink.phy import sionna_fec
from semlink.phy.errors import InputError
from semlink.phy.layered import LayeredDecoder
from semlink.phy.qam import Qam
from semlink.phy.systematic import SystematicEncoder


def channel(encoder, words, seed=0):
    """Random bits, and a function from an SNR in dB to their LLRs, always with the same noise."""
    generator = torch.Generator().manual_seed(seed)
    qam = Qam(encoder.num_bits_per_symbol or 2)
    bits = torch.randint(2, (words, encoder.k), generator=generator, dtype=torch.uint8)
    symbols = qam.map(torch.from_numpy(SystematicEncoder(encoder)(bits.numpy())))
    noise = torch.randn(symbols.shape, dtype=torch.complex64, generator=generator)

    def llrs(snr_db):
        variance = torch.tensor(10 ** (-snr_db / 10))
        return qam.llrs(symbols + variance.sqrt() * noise, variance)

    return bits.float(), llrs


def wrong(decoded, bits):
    return (decoded != bits).any(-1)


def random_code(seed):
    draw = random.Random(seed)
    base_graph, lowest = [("bg1", 0.4), ("bg2", 0.22)][seed % 2]
    k, m = round(12 * 2 ** draw.uniform(0, 6)), draw.choice([None, 2, 4, 6, 8])
    step = m or 2
    return k, -(-int(k / draw.uniform(lowest, 0.85)) // step) * step, m, base_graph


@pytest.mark.parametrize("code", [(12, 60, 2, None), *map(random_code, range(8))], ids=str)
def test_it_is_as_good_as_sionnas_decoder_on_the_same_noise(code):
    encoder = sionna_fec.ldpc_encoder(*code)
    bits, llrs = channel(encoder, min(1000, 80_000 // encoder.n))
    decoder = LayeredDecoder(encoder)

    def errors(snr_db):
        return wrong(decoder(llrs(snr_db)), bits)

    snr_db = 10.0
    for halving in range(10):
        snr_db += (8 if errors(snr_db).float().mean() > 0.3 else -8) / 2**halving
    ours, theirs = errors(snr_db), wrong(sionna_fec.ldpc_decoder(encoder)(llrs(snr_db)), bits)

    def significantly_more(a, b):
        differing = int((a ^ b).sum())
        more = int((a & ~b).sum())
        return differing and binomtest(more, differing, alternative="greater").pvalue < 0.01

    assert 0.2 < ours.float().mean() < 0.4
    assert not significantly_more(ours, theirs)
    # Nor may it be far better, though on the shortest codes it gains about 0.3 dB.
    assert not significantly_more(theirs, errors(snr_db - (0.1 if encoder.k > 100 else 0.4)))


@pytest.mark.parametrize("k", [1024, 1365, 512, 683, 768])
def test_block_error_rates_are_sionnas_or_up_to_a_tenth_of_a_decibel_better(reference, k):
    with (reference / "sionna_bler.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["k"]) == k]
    encoder = sionna_fec.ldpc_encoder(k, int(rows[0]["n"]), int(rows[0]["bits_per_symbol"]))
    decoder, words = LayeredDecoder(encoder), 2000
    for row in rows:
        bits, llrs = channel(encoder, words, int(row["seed"]))
        snr_db, theirs = float(row["esn0_db"]), float(row["bler"])
        for shift_db, sign in (0, 1), (-0.1, -1):
            ours = wrong(decoder(llrs(snr_db + shift_db)), bits).float().mean().item()
            pooled = (ours * words + int(row["block_errors"])) / (words + int(row["codewords"]))
            deviation = (pooled * (1 - pooled) * (1 / words + 1 / int(row["codewords"]))) ** 0.5
            assert sign * (ours - theirs) <= 3 * deviation, (snr_db, shift_db)


@pytest.fixture(scope="module")
def encoder():
    return sionna_fec.ldpc_encoder(100, 240, 4)


def test_shapes_infinities_and_erasures_come_out_as_from_sionna(encoder):
    bits, llrs = channel(encoder, 6)
    certain = llrs(40).sign() * torch.inf
    certain[1, ::3] = 0
    certain[2] = 0
    decoded = LayeredDecoder(encoder)(certain.reshape(2, 3, -1))
    expected = sionna_fec.ldpc_decoder(encoder)(certain.reshape(2, 3, -1))
    torch.testing.assert_close(decoded, expected, rtol=0, atol=0)
    assert torch.equal(LayeredDecoder(encoder)(certain[1].double()), bits[1])
    assert LayeredDecoder(encoder)(certain[:0]).shape == (0, 100)


def test_the_busiest_bits_do_not_overflow():
    encoder = sionna_fec.ldpc_encoder(440, 1320, 2, "bg1")
    bits, llrs = channel(encoder, 8)
    certain = llrs(40)
    certain[:, -1] *= -1  # no check can outvote this bit, so every iteration runs
    assert torch.equal(LayeredDecoder(encoder, iterations=50)(certain), bits)


def test_a_word_decodes_the_same_in_any_batch_on_any_threads(encoder, monkeypatch):
    bits, llrs = channel(encoder, 200)
    decoder, noisy = LayeredDecoder(encoder), llrs(5)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    together = decoder(noisy)
    assert 20 < wrong(together, bits).sum() < 180
    assert torch.equal(together, torch.stack([decoder(word) for word in noisy]))


def test_more_iterations_decode_more(encoder):
    bits, llrs = channel(encoder, 2000)
    few, usual, many = (wrong(LayeredDecoder(encoder, n)(llrs(6)), bits).sum() for n in (3, 11, 50))
    assert few > usual > many


def test_a_cpu_without_wide_vectors_gives_the_same_bits(encoder, tmp_path):
    noisy = channel(encoder, 100)[1](5)
    torch.save(noisy, tmp_path / "llrs.pt")
    script = (
        "import torch; from semlink.phy import layered, sionna_fec;"
        "decoder = layered.LayeredDecoder(sionna_fec.ldpc_encoder(100, 240, 4));"
        "torch.save(decoder(torch.load('llrs.pt')), 'bits.pt')"
    )
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
    assert torch.equal(torch.load(tmp_path / "bits.pt"), LayeredDecoder(encoder)(noisy))


def test_bad_input_is_named(encoder):
    with pytest.raises(InputError, match="iterations is 0"):
        LayeredDecoder(encoder, 0)
    with pytest.raises(InputError, match=r"\[2, 239\]; the last axis must be 240"):
        LayeredDecoder(encoder)(torch.zeros(2, 239))
    with pytest.raises(InputError, match="NaN"):
        LayeredDecoder(encoder)(torch.full((240,), torch.nan))
