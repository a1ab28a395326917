import csv
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from semlink.phy.errors import InputError
from semlink.semantic.bpg import encoder, headers
from semlink.semantic.bpg.bits import escape, pack, split_units, unescape
from semlink.semantic.bpg.codec import decode, encode
from semlink.semantic.bpg.container import MAGIC, BpgFile, Layout, Sampling, parse


def waves(channels, height, width, seed=0):
    """Smooth colours under a little grey noise."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    phase = rng.uniform(0, 6, (channels, 1, 1))
    return (128 + 90 * np.sin(x / 7 + y / 11 + phase) + rng.normal(0, 6, x.shape)).astype(np.uint8)


def psnr_db(picture, decoded):
    return 10 * np.log10(255**2 / np.mean((picture.astype(float) - decoded) ** 2))


def read_png(path, grey):
    return np.atleast_3d(Image.open(path).convert("L" if grey else "RGB")).transpose(2, 0, 1)


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def changed(data, index, value):
    return data[:index] + bytes([value]) + data[index + 1 :]


@pytest.fixture(scope="module")
def files():
    return [
        encode(waves(1, 28, 28), 35),
        encode(waves(3, 32, 32), 30),
        encode(waves(3, 45, 70), 40, chroma="420"),
    ]


def test_reference_files_decode_to_the_pixels_of_bpgdec(reference):
    rows = read_csv(reference / "bpg/manifest.csv")
    assert len(rows) == 30
    for row in rows:
        expected = read_png(reference / "bpg" / row["decoded_png"], row["pixel_format"] == "gray")
        decoded = decode((reference / "bpg" / row["bpg"]).read_bytes())
        np.testing.assert_array_equal(decoded, expected, err_msg=row["bpg"], strict=True)


@pytest.mark.parametrize("pixel_format", ["444", "420", "gray"])
def test_quality_at_equal_bytes_is_that_of_bpgenc_or_better(reference, pixel_format):
    rows = read_csv(reference / "bpg/rate_distortion.csv")
    rows = [row for row in rows if row["pixel_format"] == pixel_format]
    curve = sorted((float(row["mean_bytes"]), float(row["mean_psnr_db"])) for row in rows)
    sizes, decibels = np.array(curve).T
    sheet = read_png(reference / "bpg" / rows[0]["images"], pixel_format == "gray")
    tiles = [tile for strip in np.split(sheet, 10, 1) for tile in np.split(strip, 20, 2)]
    for qp in (23, 31, 39, 45, 50):
        coded = [encode(tile, qp, chroma=pixel_format.replace("gray", "444")) for tile in tiles]
        size = np.mean([len(data) for data in coded])
        quality = np.mean([psnr_db(t, decode(data)) for t, data in zip(tiles, coded, strict=True)])
        assert sizes[0] <= size <= sizes[-1]
        # Interpolating in log size is stricter than in size.
        assert quality >= np.interp(np.log(size), np.log(sizes), decibels) - 0.1


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (8, 8), (5, 30), (40, 7), (9, 17), (67, 131)])
@pytest.mark.parametrize(("channels", "chroma"), [(1, "444"), (3, "444"), (3, "420")])
def test_odd_and_tiny_sizes_round_trip(size, channels, chroma):
    picture = waves(channels, *size)
    decoded = decode(encode(picture, 10, chroma=chroma))
    assert (decoded.shape, decoded.dtype) == (picture.shape, np.uint8)
    # Halving the chroma alone moves the six pixels of the 2x3 picture by about 3 levels.
    assert np.abs(decoded.astype(int) - picture).mean() < (4 if chroma == "420" else 2)


@pytest.mark.parametrize("shape", [(1, 3, 5), (1, 28, 28), (3, 33, 21)])
def test_lossless_is_exact(shape):
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    np.testing.assert_array_equal(decode(encode(picture, 30, lossless=True)), picture)


@pytest.mark.parametrize(("qp", "slice_qp"), [(0, 0), (2, 0), (29, 26), (51, 48)])
def test_qp_means_what_it_does_to_bpgenc(qp, slice_qp):
    _pps, unit = split_units(parse(encode(waves(1, 16, 16), qp)).stream)
    assert unit[2:].startswith(headers.slice_header(slice_qp))


def test_bytes_do_not_depend_on_history_or_threads():
    pictures = [waves(3, 24, 24, seed) for seed in range(8)]
    first = [encode(picture, 33) for picture in pictures]
    with ThreadPoolExecutor(4) as pool:
        again = list(pool.map(lambda picture: encode(picture, 33), pictures[::-1] * 5))
    assert again == first[::-1] * 5


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_process_can_encode():
    picture = waves(1, 16, 16)
    expected = encode(picture, 30)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(encode, (picture, 30)).get(timeout=60) == expected


@pytest.mark.parametrize(("limit", "value"), [("MAX_IDLE_ENCODERS", 3), ("MAX_IDLE_PIXELS", 768)])
def test_open_encoders_are_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(encoder, limit, value)
    for qp in range(20, 26):
        encode(waves(1, 16, 16), qp)
    assert len(encoder._pool.idle) == 3


@pytest.mark.parametrize(
    ("picture", "options", "cause"),
    [
        (np.zeros((3, 8, 8)), {}, "uint8"),
        (np.zeros((8, 8, 3), np.uint8), {}, "shape"),
        (np.zeros((8, 8), np.uint8), {}, "shape"),
        (np.zeros((1, 0, 8), np.uint8), {}, "size limit"),
        (np.zeros((1, 1, 8193), np.uint8), {}, "size limit"),
        (np.zeros((3, 8, 8), np.uint8), {"qp": 52}, "QP is 52"),
        (np.zeros((3, 8, 8), np.uint8), {"qp": -1}, "QP is -1"),
        (np.zeros((3, 8, 8), np.uint8), {"chroma": "422"}, "chroma"),
    ],
)
def test_encode_refuses_bad_input(picture, options, cause):
    with pytest.raises(InputError, match=cause):
        encode(picture, **{"qp": 30, **options})


@pytest.mark.parametrize(
    ("index", "value", "cause"),
    [
        (0, 0x89, "not a BPG file"),
        (4, 0x40, "4:2:2"),
        (4, 0x80, "MPEG-2"),
        (4, 0xE0, "pixel format 7"),
        (4, 0x70, "alpha"),
        (4, 0x62, "10 bits"),
        (5, 0x20, "colour space 2"),
        (5, 0x04, "CMYK"),
        (5, 0x02, "limited-range"),
        (5, 0x01, "animation"),
        (6, 0x00, "size limit"),
    ],
)
def test_decode_names_what_it_refuses(files, index, value, cause):
    with pytest.raises(InputError, match=cause):
        decode(changed(files[1], index, value))


@pytest.mark.parametrize(
    ("bits", "cause"),
    [("00101 1111 0000", "block sizes"), ("11111 0100", "PCM"), ("11111 0001", "range extension")],
)
def test_decode_refuses_a_short_header_it_cannot_honour(files, bits, cause):
    file = parse(files[0])
    with pytest.raises(InputError, match=cause):
        decode(BpgFile(file.layout, pack(bits.replace(" ", "")), file.stream).to_bytes())


def test_decode_refuses_a_huge_picture_from_its_header():
    side_8000 = b"\xbe\x40"
    with pytest.raises(InputError, match="8000x8000"):
        decode(MAGIC + b"\0\0" + side_8000 * 2 + b"\0")


def test_an_sps_in_the_stream_cannot_change_the_size(files):
    file = parse(files[0])
    larger = headers.expand(Layout(4000, 4000, Sampling.GREY), file.short_header)
    with pytest.raises(InputError, match="one PPS"):
        decode(BpgFile(file.layout, file.short_header, larger + b"\0\0\1" + file.stream).to_bytes())


def test_metadata_and_an_explicit_length_are_read():
    data = encode(waves(1, 28, 28), 45)
    body, exif = data[9:], b"\1\2ab"
    longer = changed(data[:8], 5, 0x08) + bytes([len(body), len(exif)]) + exif + body
    np.testing.assert_array_equal(decode(longer + b"more"), decode(data))
    with pytest.raises(InputError, match="truncated"):
        decode(longer[:-1])


def test_a_cut_file_is_refused_unless_every_pixel_survived(files):
    for data in files:
        for length in range(len(data)):
            try:
                picture = decode(data[:length])
            except InputError:
                continue
            assert length >= len(data) - 2
            np.testing.assert_array_equal(picture, decode(data))


@settings(max_examples=400)
@given(st.data())
def test_a_mutated_file_gives_an_input_error_or_the_same_picture_every_time(files, data):
    file = data.draw(st.sampled_from(files))
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, 30) | st.integers(0, len(file)))
        file = (
            file[:at] + data.draw(st.binary(max_size=2)) + file[at + data.draw(st.integers(0, 2)) :]
        )
    try:
        picture = decode(file)
    except InputError:
        return
    assert (picture.shape, picture.dtype) == (parse(file).layout.shape, np.uint8)
    decode(files[2])
    np.testing.assert_array_equal(decode(file), picture)


@given(st.integers(1, 4096), st.integers(1, 4096), st.sampled_from(Sampling), st.binary())
def test_the_container_round_trips(height, width, sampling, content):
    file = BpgFile(Layout(height, width, sampling), content, content[::-1])
    assert parse(file.to_bytes()) == file


@given(st.lists(st.integers(0, 4)).map(bytes))
def test_escaping_hides_start_codes_and_can_be_undone(content):
    escaped = escape(content)
    assert not any(bytes([0, 0, last]) in escaped for last in range(3))
    assert unescape(escaped) == content
