import csv
import random
from fractions import Fraction

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from semlink.phy.errors import InputError
from semlink.phy.transport import MAX_CODE_RATE, Transport

HALF = Fraction(1, 2)

orders = st.sampled_from([2, 4, 6, 8])
rates = st.sampled_from([Fraction(1, 5), Fraction(1, 3), MAX_CODE_RATE]) | st.fractions(
    Fraction(1, 20), MAX_CODE_RATE, max_denominator=1024
)


def full_payloads(transport, images):
    draw = random.Random(0)
    return [draw.randbytes(transport.capacity_bytes - 1) + b"\1" for _ in range(images)]


def awgn(symbols, snr_db):
    generator = torch.Generator().manual_seed(0)
    variance = (10 ** (-torch.as_tensor(snr_db) / 10)).expand(symbols.shape)
    noise = torch.randn(symbols.shape, dtype=torch.complex64, generator=generator)
    return symbols + variance.sqrt() * noise, variance


def loss_rate(transport, images, snr_db):
    payloads = full_payloads(transport, images)
    decoded = transport.decode(*awgn(transport.encode(payloads), snr_db))
    return sum(got != sent for got, sent in zip(decoded, payloads, strict=True)) / images


@settings(max_examples=100)
@given(k=st.integers(1, 600) | st.integers(1, 6000), m=orders, rate=rates, seed=st.integers(0, 999))
@example(k=200_000, m=8, rate=MAX_CODE_RATE, seed=0)
@example(k=20_001, m=2, rate=Fraction(1, 5), seed=0)
@example(k=9_001, m=6, rate=Fraction(1, 3), seed=0)
@example(k=13, m=2, rate=MAX_CODE_RATE, seed=0)  # base graph 2 cannot decode this one
@example(k=4, m=8, rate=MAX_CODE_RATE, seed=0)
def test_payloads_come_back_from_unit_power_symbols(k, m, rate, seed):
    transport, draw = Transport(k, m, rate), random.Random(seed)
    room = transport.capacity_bytes
    payloads = [b"", b"\xff" * room, draw.randbytes(room), draw.randbytes(draw.randint(0, room))]
    symbols = transport.encode(payloads)
    assert (symbols.shape, symbols.dtype) == ((4, k), torch.complex64)
    assert (symbols.abs().double().square().mean(1) - 1).abs().max() < 1e-5
    expected = [payload.rstrip(b"\0") if room else None for payload in payloads]
    assert transport.decode(*awgn(symbols, 100.0)) == expected


@settings(max_examples=500)
@given(k=st.integers(600, 200_000), m=orders, rate=rates)
def test_codewords_fill_the_block_within_the_base_graphs_limits(k, m, rate):
    transport = Transport(k, m, rate)
    runs = transport._segments
    bits = 8 * transport.capacity_bytes + (16 if transport.capacity_bytes <= 478 else 24)
    assert 0 <= k * m * rate - bits < 16
    assert sum(run.count * run.bits for run in runs) == bits
    assert sum(run.count * run.symbols for run in runs) == k
    for run in runs:
        most, lowest = {"bg1": (8448, 1 / 3), "bg2": (3840, 1 / 5)}[run.base_graph]
        assert 12 <= run.bits <= most
        assert lowest <= run.bits / (run.coded * m) < 0.93


@pytest.mark.parametrize(
    ("k", "capacity"), [(23, 0), (24, 1), (78, 7), (3840, 478), (3855, 478), (3856, 479)]
)
def test_capacity_leaves_room_for_the_crc(k, capacity):
    assert Transport(k, 2, HALF).capacity_bytes == capacity


def test_padding_does_not_skew_the_constellation():
    symbols = Transport(4000, 4, HALF).encode([b""])
    tolerance = 4 / 4000**0.5
    assert symbols.mean().abs() < tolerance
    assert (symbols.real.abs() > 0.63).float().mean() == pytest.approx(0.5, abs=tolerance / 2)


@pytest.mark.parametrize(("k", "m"), [(78, 2), (78, 6), (5000, 4)])
def test_ruined_blocks_give_none(k, m):
    transport = Transport(k, m, HALF)
    payloads = full_payloads(transport, 5)
    symbols, variance = awgn(transport.encode(payloads), torch.full((5, k), 30.0))
    symbols[1] = symbols[1].roll(1)
    symbols[2] = transport._qam.map(torch.zeros(k * m))  # the all-zero codeword
    symbols[3], variance[3] = torch.nan, torch.inf
    symbols[4, k // 3 :] = 0
    assert transport.decode(symbols, variance) == [payloads[0], None, None, None, None]


@pytest.mark.parametrize("rate", [HALF, Fraction(1, 8)])
def test_each_symbol_is_trusted_by_its_own_variance(rate):
    transport = Transport(400, 4, rate)
    payloads = full_payloads(transport, 50)
    snr_db = torch.tensor([100.0, 20, 20, -20, 20, -torch.inf, 20]).repeat(58)[:400]
    assert transport.decode(*awgn(transport.encode(payloads), snr_db)) == payloads


def test_sending_a_codeword_twice_gains_three_decibels():
    images = 2000
    once = loss_rate(Transport(200, 2, Fraction(1, 5)), images, -3.5)
    twice = loss_rate(Transport(400, 2, Fraction(1, 10)), images, -6.51)
    assert 0.1 < once < 0.9
    assert twice == pytest.approx(once, abs=4 * (2 * once * (1 - once) / images) ** 0.5)


@pytest.mark.parametrize(("m", "rate", "snr_db"), [(2, Fraction(1, 8), -5), (6, HALF, 10)])
def test_an_image_does_not_depend_on_its_batch(m, rate, snr_db):
    transport = Transport(131, m, rate)
    payloads = full_payloads(transport, 200)
    sent = transport.encode(payloads)
    assert torch.equal(sent, torch.cat([transport.encode([payload]) for payload in payloads]))
    symbols, variance = awgn(sent, snr_db)
    together = transport.decode(symbols, variance)
    assert 10 < together.count(None) < 190
    alone = [transport.decode(y[None], v[None])[0] for y, v in zip(symbols, variance, strict=True)]
    assert together == alone
    assert transport.decode(transport.encode([]), variance[:0]) == []


@pytest.mark.parametrize(
    ("decoder", "m", "rate", "snr_db", "images"),
    [
        ("layered", 4, HALF, 6.25, 1000),
        ("layered", 2, HALF, 1.25, 1000),
        ("layered", 2, Fraction(3, 4), 4.25, 1000),
        ("sionna", 2, Fraction(3, 4), 4, 300),
    ],
)
def test_losses_match_sionnas_block_error_rate(reference, decoder, m, rate, snr_db, images):
    with (reference / "sionna_bler.csv").open() as file:
        (row,) = (
            row
            for row in csv.DictReader(file)
            if (int(row["bits_per_symbol"]), Fraction(row["rate"])) == (m, rate)
            and float(row["esn0_db"]) == snr_db
        )
    transport, expected = Transport(512, m, rate, decoder), float(row["bler"])
    assert 8 * transport.capacity_bytes + 16 == int(row["k"])
    tolerance = 3 * (expected * (1 - expected) * (1 / images + 1 / int(row["codewords"]))) ** 0.5
    lost = loss_rate(transport, images, snr_db)
    assert lost < expected + tolerance
    if decoder == "layered":  # which may be up to 0.1 dB better
        lost = loss_rate(transport, images, snr_db - 0.1)
    assert lost > expected - tolerance


def test_more_iterations_lose_fewer_images():
    usual, more = (loss_rate(Transport(512, 2, HALF, iterations=n), 300, 1) for n in (None, 40))
    assert more < usual


def test_torchs_generator_is_left_alone():
    state = torch.get_rng_state()
    assert loss_rate(Transport(33, 4, HALF, "sionna"), 2, 30) == 0
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Transport(0, 2, HALF), "k is 0"),
        (lambda: Transport(78, 5, HALF), "bits_per_symbol is 5"),
        (lambda: Transport(78, 2, Fraction(0)), "code_rate is 0"),
        (lambda: Transport(78, 2, Fraction(19, 20)), "19/20; .* at most 948/1024"),
        (lambda: Transport(78, 2, HALF, "turbo"), "decoder is 'turbo'"),
        (lambda: Transport(78, 2, HALF, iterations=0), "iterations is 0"),
        (lambda: Transport(78, 2, HALF).encode([bytes(8)]), "8 bytes; the limit is 7"),
        (lambda: Transport(78, 2, HALF).decode(*awgn(torch.ones(1, 77), 0)), r"\[images, 78\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
