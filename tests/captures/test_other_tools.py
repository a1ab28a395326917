"""Recordings as other tools and people leave them: rewritten, renamed, packed or damaged."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sigmf

from semlink.captures import Capture, open_recording, survey
from semlink.captures.playback import Playback
from semlink.phy import InputError
from semlink.testbed import replay
from semlink.testbed.catalogue import EXAMPLE_CAPTURE

META, DATA = Path("c/capture.sigmf-meta"), Path("c/capture.sigmf-data")


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLE_CAPTURE, "c")


def contents(path):
    with Capture.open(path) as capture:
        frames = {key: capture.samples(note).tobytes() for key, note in capture.notes.items()}
        return capture.sha256, capture.settings, frames, capture.problems()


def edit(fields, **others):
    metadata = json.loads(META.read_text())
    META.write_text(json.dumps(metadata | {"global": metadata["global"] | fields} | others))


def as_javascript(text):
    return int(value) if (value := float(text)).is_integer() else value


@pytest.mark.parametrize("numbers", [{"parse_float": as_javascript}, {"parse_int": float}])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reformatted_metadata_is_the_same_capture(numbers, encoding):
    metadata = json.loads(META.read_text(), **numbers)
    metadata["annotations"].reverse()
    metadata["global"] = dict(reversed(metadata["global"].items())) | {"other:note": "é"}
    text = json.dumps(metadata, indent="\t", ensure_ascii=False).replace("24080.0", "2.408E+4")
    META.write_text(text, encoding=encoding, newline="\r\n")
    assert contents(META) == contents(EXAMPLE_CAPTURE)


def test_a_capture_whose_whole_numbers_became_floats_replays_alike(no_report):
    META.write_text(json.dumps(json.loads(META.read_text(), parse_int=float)))
    assert replay(META, "a").rows == replay(None, "b").rows


@pytest.mark.parametrize("compression", ["", ".gz", ".xz", ".zip"])
def test_the_sigmf_librarys_archives_are_the_same_capture(compression):
    sigmf.fromfile(META).tofile(f"packed.sigmf{compression}")
    assert contents(f"packed.sigmf{compression}") == contents(EXAMPLE_CAPTURE)


def test_a_zip_with_backslashes_keeps_its_folders():
    with zipfile.ZipFile("x.zip", "w") as packed:
        for name, path in {META.name: META, DATA.name: DATA, "models\\0\\card": META}.items():
            packed.writestr(f"c\\{name}", path.read_bytes())
    with open_recording("x.zip") as recording:
        assert recording.folder.glob("models/*/card") == ["models/0/card"]


def test_a_renamed_pair_opens_by_any_name_and_half_a_pair_is_named():
    base = "c/lab 2.4GHz (1)"
    META.rename(f"{base}.sigmf-meta")
    with pytest.raises(InputError, match=r"sigmf-data' is missing; .* of the same name"):
        contents("c")
    with pytest.raises(InputError, match="rename the two files alike"):
        contents(DATA)
    DATA.rename(f"{base}.sigmf-data")
    for name in ("c", base, f"{base}.sigmf-meta", f"{base}.sigmf-data"):
        assert contents(name) == contents(EXAMPLE_CAPTURE)


def test_no_other_file_is_read_in_place_of_the_one_that_was_named():
    Path("c/capture.dat").write_bytes(bytes(80))
    with pytest.raises(InputError, match=r"describes 'capture\.sigmf-data', not 'capture\.dat'"):
        survey("c/capture.dat")
    with pytest.raises(InputError, match="--format is for raw samples"):
        survey(META, "ci16_le")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"core:dataset": "old.bin"}, "old.bin' is missing; .* core:dataset"),
        ({"core:dataset": "."}, "is missing"),
        ({"core:dataset": "x" * 5000}, "is missing"),
        ({"core:dataset": "gone", "core:metadata_only": True}, "comes with no samples"),
        ({"core:sample_rate": "4 MHz"}, "core:sample_rate = '4 MHz'"),
        ({"core:num_channels": 1.5}, "core:num_channels = 1.5"),
        ({"core:description": "\ud800"}, "not UTF-8 text"),
        ({"semlink:snr_cdb": [10**400]}, "its semlink:snr_cdb is not valid"),
        ({"semlink:format": "one"}, "its semlink:format is not valid"),
        ({"semlink:run": {"x": json.loads("[" * 600 + "]" * 600)}}, "is not valid"),
    ],
)
def test_a_wrong_field_is_named(fields, message):
    edit(fields)
    with pytest.raises(InputError, match=message):
        contents(META)


@pytest.mark.parametrize(
    ("offset", "starts", "kept"),
    [
        (0, [3, 0], 6),
        (1000, [1000, 1003], 6),
        (1000, [0, 3], 6),
        (0, [0, 3, 6, 900], 6),
        (0, [0, 3], 2),
    ],
    ids=["unsorted", "absolute", "from the file's start", "past the end", "cut short"],
)
def test_headers_are_found_however_segments_are_numbered(offset, starts, kept):
    content = b"HH\0\1\2HH\3\4\5"
    DATA.write_bytes(content if kept == 6 else content[: 2 + kept])
    segments = [{"core:sample_start": start, "core:header_bytes": 2} for start in starts]
    edit({"core:datatype": "ri8", "core:offset": offset}, captures=segments)
    with open_recording(META) as recording:
        assert (128 * recording.read(0, 99)).tolist() == list(range(kept))


def test_what_a_reader_could_miss_is_told():
    needed = [{"name": "other", "version": "1.0.0", "optional": False}]
    edit({"core:extensions": needed}, annotations=[{"core:sample_start": 1e6}])
    assert survey(META, preamble="none").summary["problems"] == [
        "1 annotations reach past the last sample",
        "the extensions 'other' are declared as needed, and were ignored",
    ]


@pytest.mark.parametrize("frequency_hz", [1e-320, 1, -122e3, -2.44e9])
def test_a_wrongly_stated_carrier_hides_no_burst(frequency_hz):
    bursts = survey(META).summary["bursts"]
    edit({}, captures=[{"core:sample_start": 0, "core:frequency": frequency_hz}])
    assert survey(META).summary["bursts"] == bursts


def test_a_frame_of_another_size_is_not_the_one_that_was_asked_for():
    with Capture.open(META) as capture:
        header = next(iter(capture.notes.values())).header
        faults = [Playback(capture)(header._replace(images=n)).fault for n in (header.images, 3)]
    assert faults == ["", "not recorded"]


def test_a_compressed_archive_is_inflated_once_however_it_is_read(monkeypatch):
    path = shutil.make_archive("packed", "gztar", "c")
    with open_recording(path) as recording, open_recording(META) as plain:
        monkeypatch.setattr(gzip.GzipFile, "seek", None)
        for start in (9000, 0):
            assert np.array_equal(recording.read(start, 10), plain.read(start, 10))


@pytest.mark.parametrize(
    ("kind", "size"),
    [(tarfile.XHDTYPE, 2**33), (tarfile.REGTYPE, -512), (tarfile.REGTYPE, 2**80), (b"S", 0)],
)
def test_a_tar_header_is_not_taken_on_trust(kind, size):
    first, member = tarfile.TarInfo("a"), tarfile.TarInfo("x.sigmf-meta")
    member.type, member.size = kind, size
    Path("x.sigmf").write_bytes(first.tobuf() + member.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    with pytest.raises(InputError, match="damaged or unreadable archive"):
        contents("x.sigmf")


@pytest.mark.parametrize(("place", "cause"), [(8, "encrypted"), (10, "compression method")])
def test_a_zip_that_cannot_be_read_says_why(place, cause):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as packed:
        packed.write(META)
    changed = bytearray(content.getvalue())
    changed[changed.rindex(b"PK\1\2") + place] = 9
    Path("x.zip").write_bytes(changed)
    with pytest.raises(InputError, match=cause):
        contents("x.zip")
