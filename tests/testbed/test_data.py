import gzip
import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from semlink.phy import InputError
from semlink.testbed import load_split

GREY = np.random.default_rng(0).integers(256, size=(6, 5, 7), dtype=np.uint8)
COLOUR = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
LABELS = np.array([1, 0, 2, 2, 0, 1], np.uint8)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def png(array):
    content = io.BytesIO()
    Image.fromarray(array).save(content, "png")
    return content.getvalue()


def write_parquet(path, pictures, labels=LABELS):
    cells = [{"bytes": picture, "path": None} for picture in pictures]
    parquet.write_table(pa.table({"image": cells, "label": labels}), path)


def write_all(folder):
    """The same grey images in each format, as sources and the files that hold their pixels."""
    (folder / "idx").mkdir(exist_ok=True)
    (folder / "idx/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(GREY)))
    (folder / "idx/t10k-labels.idx1-ubyte").write_bytes(idx(LABELS))
    np.savez_compressed(folder / "a.npz", x_test=GREY, y_test=LABELS)
    write_parquet(folder / "a.parquet", map(png, GREY))
    return {"idx": "idx/t10k-images-idx3-ubyte.gz", "a.npz": "a.npz", "a.parquet": "a.parquet"}


def test_every_format_gives_the_same_images(tmp_path):
    for source in write_all(tmp_path):
        data = load_split(str(tmp_path / source), "test")
        assert np.array_equal(data.images, GREY[:, None])
        assert np.array_equal(data.labels, LABELS)


@pytest.mark.parametrize("stored", [COLOUR, COLOUR.transpose(0, 3, 1, 2)])
def test_colour_comes_first_however_it_was_stored(tmp_path, stored):
    np.savez(tmp_path / "a.npz", x_train=stored, y_train=LABELS[:, None])
    assert np.array_equal(load_split(str(tmp_path / "a.npz"), "train").images[:, 2], COLOUR[..., 2])


@settings(max_examples=300)
@given(st.integers(0, 2), st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_named_or_gives_the_same_images(
    tmp_path_factory, which, place, byte, cut
):
    folder = tmp_path_factory.getbasetemp()
    source, name = list(write_all(folder).items())[which]
    content = bytearray((folder / name).read_bytes())
    content[int(place * len(content))] = byte
    (folder / name).write_bytes(content[: int(place * len(content))] if cut else content)
    try:
        right = np.array_equal(load_split(str(folder / source), "test").images, GREY[:, None])
    except InputError as error:
        right = source in str(error)
    assert right


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (GREY / 255, LABELS, "uint8"),
        (GREY, LABELS[:5], "6 images but labels"),
        (GREY, LABELS.astype(int) - 1, "image 1 has the label -1"),
        (GREY.reshape(6, -1), LABELS, "grey or RGB"),
        (GREY, LABELS.astype(object), "damaged or unreadable"),
        (GREY, np.sort(LABELS), "sorted by class"),
        (GREY, np.array([2, 2, 0, 0, 1, 1]), "sorted by class"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, images, labels, message):
    np.savez(tmp_path / "a.npz", x_test=images, y_test=labels)
    with pytest.raises(InputError, match=message):
        load_split(str(tmp_path / "a.npz"), "test", limit=3)


def test_arrays_that_are_too_large_are_refused_before_they_are_unpacked(tmp_path, monkeypatch):
    write_all(tmp_path)
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        for name in ("x_test.npy", "y_test.npy"):
            with archive.open(name, "w") as member:
                claim = {"descr": "|u1", "fortran_order": False, "shape": (10**17,)}
                np.lib.format.write_array_header_1_0(member, claim)
    with pytest.raises(InputError, match=r"b\.npz is damaged"):
        load_split(str(tmp_path / "b.npz"), "test")
    monkeypatch.setattr("semlink.testbed.readers.MAX_BYTES", GREY.size - 1)
    for source in ("idx", "a.npz"):
        with pytest.raises(InputError, match="above the limit"):
            load_split(str(tmp_path / source), "test")


def test_parquet_faults_are_named(tmp_path):
    write_parquet(tmp_path / "test-00000-of-00002.parquet", map(png, GREY))
    write_parquet(tmp_path / "train.parquet", [*map(png, GREY[:5]), b"junk"])
    for source, split, message in [
        (".", "test", "is one of 2"),
        (".", "train", "row 5"),
        ("train.parquet", "test", "named as a train split"),
        ("test-00000-of-00002.parquet", "train", "taken for a test split"),
    ]:
        with pytest.raises(InputError, match=message):
            load_split(str(tmp_path / source), split)


def test_real_cifar10(reference):
    data = load_split(str(reference / "cifar10"), "test")
    assert data.images.shape == (10000, 3, 32, 32)
    assert np.bincount(data.labels).tolist() == [1000] * 10
    assert data.classes[8] == "ship"
    assert data.images.mean((0, 2, 3)) / 255 == pytest.approx([0.4914, 0.4822, 0.4465], abs=0.005)


def test_bpg_commands_round_trip_and_keep_existing_files(semlink):
    Path("a.png").write_bytes(png(COLOUR[0]))
    assert semlink("bpg", "encode", "a.png", "a.bpg", "--qp", 0)[0] == 0
    assert semlink("bpg", "decode", "a.bpg", "b.png")[0] == 0
    assert np.abs(np.array(Image.open("b.png"), int) - COLOUR[0]).max() <= 3
    assert semlink("bpg", "decode", "a.bpg", "a.png")[0] == 2
    assert "a.png" in semlink("bpg", "decode", "a.png", "c.png")[2]
    assert "52" in semlink("bpg", "encode", "a.png", "c.bpg", "--qp", 52)[2]
