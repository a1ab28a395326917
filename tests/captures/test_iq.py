import json
import tarfile

import numpy as np
import pytest
import sigmf
from hypothesis import given, settings
from hypothesis import strategies as st

from semlink.captures import open_recording, survey
from semlink.phy import InputError

TYPES = {"i8": "i1", "u8": "u1"} | {
    f"{kind}{bits}_{end}": f"{order}{kind}{bits // 8}"
    for kind, bits in [("f", 32), ("f", 64), ("i", 16), ("i", 32), ("u", 16), ("u", 32)]
    for end, order in [("le", "<"), ("be", ">")]
}
SOURCE = "radiated_dot11n_65mbps.dat"
DERIVED = ["cf32", "ci16_be", "cu8", "two_channel", "ncd"]


def write(folder, content, captures=(), **core):
    fields = {f"core:{name}": value for name, value in {"datatype": "cf32_le", **core}.items()}
    metadata = {"global": fields, "captures": list(captures), "annotations": []}
    (folder / "x.sigmf-meta").write_text(json.dumps(metadata))
    (folder / "x.sigmf-data").write_bytes(content)
    return folder / "x.sigmf-meta"


def samples(path, channel=0, **arguments):
    with open_recording(path, **arguments) as recording:
        return recording.read(0, recording.samples, channel)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("parts", [1, 2], ids=["real", "complex"])
def test_every_datatype_reads_at_full_scale_1(tmp_path, name, parts):
    kind = np.dtype(TYPES[name])
    values = np.random.default_rng(0).integers(-128, 128, (50, 3, parts)) / 128
    half = 2.0 ** (8 * kind.itemsize - 1)
    stored = {"f": values, "i": values * half, "u": (values + 1) * half}[kind.kind].astype(kind)
    path = write(tmp_path, stored.tobytes(), datatype="rc"[parts - 1] + name, num_channels=3)
    assert np.array_equal(samples(path, 2), values[:, 2] @ [1, 1j][:parts])


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 20)), min_size=1, max_size=5),
    st.integers(0, 9),
    st.integers(0, 60),
    st.integers(0, 60),
)
def test_headers_and_a_trailer_are_never_read_as_samples(
    tmp_path_factory, segments, trailer, start, count
):
    content, captures, total = b"", [], 0
    for header, size in segments:
        captures.append({"core:sample_start": total, "core:header_bytes": header})
        content += b"\xff" * header + np.arange(total, total + size, dtype="<c8").tobytes()
        total += size
    folder = tmp_path_factory.getbasetemp()
    path = write(folder, content + b"\xff" * trailer, captures, trailing_bytes=trailer)
    with open_recording(path) as recording:
        assert recording.read(start, count).tolist() == list(range(total))[start:][:count]


@settings(max_examples=150)
@given(st.integers(0, 150), st.integers(0, 9), st.text('[]{}:,"-019e', max_size=3))
def test_edited_metadata_opens_or_is_refused_by_name(tmp_path_factory, place, cut, text):
    segment = {"core:sample_start": 0, "core:header_bytes": 8}
    path = write(tmp_path_factory.getbasetemp(), bytes(800), [segment], sample_rate=10, offset=1)
    path.write_text(path.read_text()[:place] + text + path.read_text()[place + cut :])
    try:
        outcome = survey(path).summary["file"]
    except InputError as error:
        outcome = str(error)
    assert ("x.sigmf-meta" in outcome, "\n" in outcome) == (True, False)


def test_metadata_cannot_name_a_file_outside_its_folder(tmp_path):
    secret, folder = tmp_path / "secret", tmp_path / "capture"
    secret.write_bytes(bytes(80))
    folder.mkdir()
    (folder / "link").symlink_to(secret)
    for name in ("../secret", str(secret), "link"):
        with pytest.raises(InputError, match="lies outside"):
            samples(write(folder, b"", dataset=name))
        with tarfile.open(tmp_path / "x.sigmf", "w") as archive:
            archive.add(folder, "capture")
        with pytest.raises(InputError, match="lacks"):
            samples(tmp_path / "x.sigmf")


def test_a_tone_burst_is_summarised_rightly(tmp_path):
    random = np.random.default_rng(0)
    signal = 1e-3 * random.standard_normal(2 * 40_960).view(complex)
    signal[10_240:20_480] += 0.5 * np.exp(2j * np.pi * np.arange(10_240) / 8)
    content = signal.astype("<c8").tobytes() + b"xyz"
    found = survey(write(tmp_path, content, sample_rate=8e3, sha512="0" * 128))
    (burst,) = found.summary["bursts"]
    assert burst == {"start": 10_240, "cfo_hz": pytest.approx(1000, abs=1)}
    assert (found.summary["duration_s"], found.summary["power_dbfs"]) == (5.12, -12.04)
    assert found.spectrogram.mean(0).argmax() == 256 + 512 // 8
    assert found.spectrogram.sum(1).mean() == pytest.approx(1 / 16, rel=0.01)
    assert [problem.split()[-1] for problem in found.summary["problems"]] == [
        "sample",
        "core:sha512",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["raw.bin"], "give --format"),
        (["raw.bin", "--format", "int16"], "not a SigMF datatype"),
        (["raw.bin", "--format", "cf32_le"], "is it really cf32_le"),
        (["raw.bin", "--format", "ci16_le", "--rate", "-1"], "sample_rate"),
        (["raw.bin", "--format", "ci16_le", "--preamble", "wifi"], "20 MS/s"),
        (["raw.bin", "--format", "ci16_le", "--channel", "1"], "channels 0 to 0"),
        (["nothing.sigmf-meta"], "missing"),
        (["."], "no SigMF recording"),
    ],
)
def test_what_cannot_be_inspected_is_named(semlink, tmp_path, arguments, message):
    (tmp_path / "raw.bin").write_bytes(b"\xff" * 4000)
    status, _, errors = semlink("inspect", *arguments)
    assert (status, message in errors, errors.count("\n")) == (2, True, 1)


def test_markup_in_metadata_stays_text(semlink, tmp_path):
    path = write(tmp_path, bytes(8), description="<script>$x^$\x1b[2J")
    status, output, _ = semlink("inspect", path, "--out", "look")
    page = (tmp_path / "look/report.html").read_text()
    assert (status, "\x1b" in output, "<script>" in page) == (0, False, False)
    assert "&lt;script&gt;" in page
    assert semlink("inspect", path, "--out", "look")[0] == 2


def test_other_programs_files_read_as_the_sigmf_library_reads_them(reference):
    paths = sorted(reference.glob("iq/sigmf/*.sigmf-meta"))
    for path in paths:
        theirs = sigmf.fromfile(path).read_samples()
        for channel, expected in enumerate(theirs.reshape(len(theirs), -1).T):
            assert np.array_equal(samples(path, channel), expected)
        assert survey(path).summary["problems"] == []
    assert len(paths) == 3


@pytest.mark.parametrize("name", [*(f"{name}.sigmf-meta" for name in DERIVED), "archive.sigmf"])
def test_repackaged_wifi_gives_its_sources_samples_and_bursts(reference, semlink, name):
    source, path = reference / "iq/wifi" / SOURCE, reference / "iq/derived" / name
    expected = np.fromfile(source, "<i2").astype(np.float32).view(np.complex64)
    read = samples(path)
    read, expected = read - read.mean(), expected - expected.mean()  # 8 bits have no exact zero
    scale = np.vdot(read, expected).real / np.vdot(read, read).real
    step = scale / 128 if name.startswith("cu8") else 0.01
    assert np.abs(scale * read - expected).max() < 1.5 * step
    raw = [source, "--format", "ci16_le", "--rate", "20e6"]
    theirs, ours = (
        json.loads(semlink("inspect", *given, "--preamble", "wifi", "--json")[1])["bursts"]
        for given in (raw, [path])
    )
    assert [burst["start"] for burst in ours] == [burst["start"] for burst in theirs] != []
    assert [b["cfo_hz"] for b in ours] == pytest.approx([b["cfo_hz"] for b in theirs], abs=1000)


def test_a_wifi_signal_field_comes_out_as_bpsk(reference):
    path = reference / "iq/wifi/conducted_dot11a_6mbps.dat"
    points = survey(path, "ci16_le", 20e6, "wifi").constellation
    assert np.median(np.abs(points - np.sign(points.real))) < 0.15
