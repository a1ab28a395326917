import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from semlink.phy.errors import InputError
from semlink.semantic.bpg import budget
from semlink.semantic.bpg.budget import QPS, Compressor
from semlink.semantic.bpg.codec import decode, encode
from semlink.semantic.bpg.search import finest_fit

GREY = (1, 28, 28)


def patches(count, shape=GREY):
    """Random squares of 7 pixels under a little noise."""
    rng = np.random.default_rng(0)
    squares = rng.uniform(30, 220, (count, shape[0], 5, 5)).repeat(7, 2).repeat(7, 3)
    cropped = squares[..., : shape[1], : shape[2]]
    return (cropped + rng.normal(0, 4, cropped.shape)).astype(np.uint8)


def squared_error(picture, decoded):
    return np.mean((picture.astype(float) - decoded) ** 2)


@pytest.fixture
def encodes(monkeypatch):
    """The QP of every encode that rate control asks for."""
    calls, original = [], budget.encode_planes

    def counted(planes, layout, qp):
        calls.append(qp)
        return original(planes, layout, qp)

    monkeypatch.setattr(budget, "encode_planes", counted)
    return calls


@pytest.mark.parametrize("header", ["shared", "sent"])
@pytest.mark.parametrize("shape", [GREY, (3, 32, 32), (3, 5, 13)])
def test_payloads_fit_and_a_fresh_receiver_restores_them(shape, header):
    pictures, sender = patches(4, shape), Compressor(shape, header)
    errors = []
    for budget_bytes in (40, 90, 250):
        payloads = sender.fit(pictures, budget_bytes)
        assert all(0 < len(payload) <= budget_bytes and payload[-1] for payload in payloads)
        receiver = Compressor(shape, header)
        restored = np.array([receiver.restore(payload) for payload in payloads])
        np.testing.assert_array_equal(restored, [decode(receiver.to_file(p)) for p in payloads])
        errors.append(squared_error(pictures, restored))
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("qp", [0, 20, 36, 37, 41, 42, 51, QPS[-1]])
def test_a_shared_payload_stands_for_the_file_that_would_be_sent(qp):
    shared, sent = Compressor(GREY), Compressor(GREY, "sent")
    for picture in patches(4):
        payload, file = shared._payloads(picture)(qp), sent._payloads(picture)(qp)
        assert shared.to_file(payload) == file
        assert len(payload) <= len(file) - 23


def test_at_quality_codes_each_picture_at_its_own_qp():
    pictures, qps = patches(4), [48, 10, 30, 10]
    expected = [decode(encode(picture, qp + 3)) for picture, qp in zip(pictures, qps, strict=True)]
    np.testing.assert_array_equal(Compressor(GREY).at_quality(pictures, qps), expected)


def test_blur_delivers_a_picture_that_is_too_large_at_qp_51():
    compressor, pictures = Compressor(GREY), patches(1)
    too_small = len(compressor._payloads(pictures[0])(51)) // 2
    (payload,) = compressor.fit(pictures, too_small)
    restored = compressor.restore(payload)
    assert squared_error(pictures[0], restored) < pictures.var()
    blurs = QPS[52:]
    assert any(
        np.array_equal(restored, picture)
        for picture in compressor.at_quality(pictures.repeat(len(blurs), 0), blurs)
    )


def test_the_search_matches_trying_every_qp_on_real_pictures(reference):
    sheet = np.asarray(Image.open(reference / "bpg/rd_fashion.png").convert("L"))
    pictures = np.array(np.split(sheet[None, :28], 20, axis=2))
    compressor = Compressor(GREY)
    every = [[compressor._payloads(picture)(qp) for qp in QPS] for picture in pictures]
    misses = []
    for budget_bytes in range(251):
        for payloads, found in zip(every, compressor.fit(pictures, budget_bytes), strict=True):
            best = next((payload for payload in payloads if len(payload) <= budget_bytes), b"")
            assert bool(found) == bool(best)
            misses.append(found != best)
    assert np.mean(misses) < 0.005


@given(st.lists(st.integers(1, 400), min_size=len(QPS), max_size=len(QPS)), st.integers(0, 400))
def test_the_search_is_exact_when_size_falls_with_qp_and_safe_when_not(sizes, budget_bytes):
    found = finest_fit(sizes.__getitem__, budget_bytes, QPS)
    assert found is None or sizes[found] <= budget_bytes
    falling = sorted(sizes, reverse=True)
    best = next((qp for qp in QPS if falling[qp] <= budget_bytes), None)
    assert finest_fit(falling.__getitem__, budget_bytes, QPS) == best


def test_a_payload_depends_on_its_picture_and_budget_alone():
    pictures, used = patches(6), Compressor(GREY)
    for budget_bytes in (200, 12, 55):
        used.fit(pictures, budget_bytes)
    alone = [Compressor(GREY).fit(picture[None], 60)[0] for picture in pictures]
    assert used.fit(pictures[::-1], 60) == alone[::-1]
    assert copy.deepcopy(used).fit(pictures, 60) == alone


@pytest.mark.parametrize(("header", "hopeless"), [("shared", 1), ("sent", 25)])
def test_a_hopeless_budget_costs_no_encode(encodes, header, hopeless):
    compressor = Compressor(GREY, header)
    assert compressor.fit(patches(0), 100) == []
    encodes.clear()
    for budget_bytes in (-4, 0, hopeless):
        assert compressor.fit(patches(3), budget_bytes) == [b""] * 3
    assert encodes == []


def test_encodes_are_few_and_remembered(encodes):
    compressor, pictures = Compressor(GREY), patches(10)
    first = compressor.fit(pictures, 100)
    assert len(encodes) < 6 * len(pictures)
    encodes.clear()
    assert compressor.fit(pictures.copy(), 100) == first
    assert encodes == []


def test_the_cache_is_bounded_and_eviction_changes_nothing(monkeypatch):
    expected = Compressor(GREY).fit(patches(6), 80)
    monkeypatch.setattr(budget, "MAX_CACHE_BYTES", 1000)
    compressor = Compressor(GREY)
    assert compressor.fit(patches(6), 80) == expected
    assert len(compressor._cache._entries) <= 3


@given(st.binary(max_size=40))
def test_any_payload_gives_a_picture_or_an_input_error(payload):
    try:
        picture = Compressor(GREY).restore(payload)
    except InputError:
        return
    assert (picture.shape, picture.dtype) == (GREY, np.uint8)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Compressor((2, 8, 8)), "shape"),
        (lambda: Compressor(GREY, "none"), "header"),
        (lambda: Compressor(GREY).fit(patches(1, (3, 28, 28)), 50), "shape"),
        (lambda: Compressor(GREY).fit(patches(1) / 255, 50), "float64"),
        (lambda: Compressor(GREY).at_quality(patches(2), [30]), "2 pictures but 1 QPs"),
        (lambda: Compressor(GREY).at_quality(patches(1), [QPS.stop]), "QP is"),
        (lambda: Compressor(GREY).restore(b""), "empty"),
        (lambda: Compressor(GREY).restore(b"\xff\xff\xff"), "QP is 63"),
        (lambda: Compressor((1, 8, 8), "sent").restore(encode(patches(1)[0], 40)), "shape"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
