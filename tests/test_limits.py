"""docs/limits.md and docs/formats.md say what the code does."""

import json
import re
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from semlink.captures import Capture, extension, folders, iq
from semlink.captures.recorder import Recorder
from semlink.phy import InputError
from semlink.phy.emulator.board import MAX_BUFFER_SAMPLES
from semlink.phy.modem import layout
from semlink.phy.radio.frame import Frame
from semlink.phy.settings import MAX_K
from semlink.scheduler import card as policy
from semlink.scheduler import evaluation, measured
from semlink.scheduler.settings import MAX_USERS
from semlink.semantic import exporting
from semlink.semantic.architecture import Compact
from semlink.semantic.bpg import container
from semlink.semantic.card import Card
from semlink.semantic.segmentation import VOID
from semlink.semantic.settings import BpgSettings
from semlink.testbed import domains, experiment, plan, settings_file, workers
from semlink.testbed.catalogue import EXAMPLE_CAPTURE
from semlink.testbed.datasets import fitting, labels_csv, listing
from semlink.testbed.datasets import settings as data
from semlink.testbed.report.compare import MAX_FOLDERS
from semlink.testbed.results import Record
from semlink.testbed.scheduling import run as scheduled

DOCS = Path(__file__).parent.parent / "docs"
WIDE = f"sweep.k={list(range(1, 401))}", f"scheme.1.pairs={[f'4qam 0.{n}' for n in range(10, 74)]}"
UNITS = {"": 1, "MB": 10**6, "MiB": 2**20, "GiB": 2**30}


def rows(page):
    """Of its first table."""
    table = re.search(r"^\|---.*\n((\|.*\n)+)", (DOCS / page).read_text(), re.MULTILINE)[1]
    return [line.strip("| ").split(" | ") for line in table.splitlines()]


def most(kind, /, **fields):
    """The bound that refuses the one field that is far too large."""
    with pytest.raises(ValidationError) as refusal:
        kind(**fields)
    (context,) = (fault["ctx"] for fault in refusal.value.errors())
    return context.get("le") or context["max_length"]


def test_the_table_has_the_codes_limits():
    bpg, sweep = {"kind": "bpg", "model": "m"}, {"k": 1, "snr_db": 0}
    limits = {
        "Channel uses": [MAX_K],
        "Points": [experiment.MAX_POINTS],
        "Outcomes": [plan.MAX_OUTCOMES],
        "Schemes": [
            most(experiment.Experiment, sweep=sweep, scheme=[bpg] * 999),
            most(BpgSettings, **bpg, pairs=["4qam 1/2"] * 999),
        ],
        "An experiment": [settings_file.MAX_BYTES],
        "Workers": [workers.MAX_WORKERS],
        "Folders": [MAX_FOLDERS],
        "An image's side": [data.MAX_SIDE],
        "A picture file": [fitting.MAX_PIXELS],
        "Picture files": [data.MAX_IMAGES],
        "A split's": [data.MAX_BYTES],
        "Classes": [listing.MAX_CLASSES, VOID],
        "Domains": [domains.MAX_DOMAINS],
        "A CSV": [labels_csv.MAX_BYTES],
        "A network's": [most(Compact, widths=(1, 1, 10**9)), most(Compact, blocks=(1, 10**9))],
        "A BPG": [container.MAX_SIDE, container.MAX_PIXELS, container.MAX_FILE_BYTES],
        "A frame": [layout.length(MAX_K)],
        "Frames": [extension.MAX_FRAMES],
        "A recording's": [iq.MAX_METADATA_BYTES],
        "Channels": [iq.MAX_CHANNELS],
        "Files": [folders.MAX_MEMBERS, folders.MAX_UNPACKED_BYTES],
        "The emulated": [MAX_BUFFER_SAMPLES],
        "The scheduler's": [MAX_USERS, evaluation.MAX_DRAWS, measured._MOST_CELLS],
        "A scheduled": [scheduled.MAX_RATES, scheduled.MAX_IMAGES],
    }
    for (what, figures), (start, values) in zip(rows("limits.md"), limits.items(), strict=True):
        found = re.findall(r"([\d,]+) ?(MB|MiB|GiB|)", figures)
        stated = [int(number.replace(",", "")) * UNITS[unit] for number, unit in found]
        assert (what[: len(start)], stated) == (start, values)


def test_the_formats_page_has_the_codes_versions():
    kinds = Record, Card, extension.About, policy.Card
    versions = [kind.model_fields["format"].default for kind in kinds] + [exporting._FORMAT]
    assert [int(row[2]) for row in rows("formats.md")] == versions


def hollow(name, size):
    """A file that takes no room, and that reading whole would show."""
    with Path(name).open("wb") as file:
        file.truncate(size)


def setting(*words):
    return ["run", *(f"--set={word}" for word in words)]


@pytest.mark.parametrize(
    ("arguments", "value", "limit"),
    [
        (setting("sweep.k=100001"), "100001", "100000"),
        (setting("sweep.ratio=200"), "156800", "100000"),
        (setting(f"sweep.k={list(range(1, 402))}"), "2005", "2000"),
        (setting("data.limit=2000", *WIDE), "2,000 images × 65", "250,000,000"),
        (setting("data.size=1025"), "1025", "1024"),
        (["run", "--workers=1025"], "1025", "1024"),
        (["run", "huge.toml"], "68,719,476,736", "1,000,000"),
        (setting("data.source=huge.csv"), "68,719,476,736", "500 MB"),
        (["report", *["x"] * 33], "33", "32"),
        (["bpg", "decode", "huge.bpg", "x.png"], "68,719,476,736", "134,217,728"),
        (["bpg", "decode", "wide.bpg", "x.png"], "16383x1", "8192"),
        (["bpg", "encode", "wide.png", "x.bpg"], "5000x5000", "16,777,216"),
        (["inspect", "huge.sigmf-meta"], "68,719,476,736", "256 MiB"),
        (["inspect", "bomb.tar.gz"], "68,719,476,736", "16 GiB"),
        (["inspect", "many.zip"], "", "10,000"),
        (["schedule", "evaluate", "--users=10001"], "10001", "10000"),
    ],
    ids=lambda value: value[-1][:24] if isinstance(value, list) else "",
)
def test_input_past_a_limit_is_refused_unread(semlink, arguments, value, limit):
    name = arguments[-1]
    for suffix in ("toml", "csv", "bpg", "sigmf-meta"):
        hollow(f"huge.{suffix}", 2**36)
    Path("wide.bpg").write_bytes(container.MAGIC + b"\0\0\xff\x7f\1\0")
    size = b"IHDR" + struct.pack(">IIB4x", 5000, 5000, 8)  # and no pixels follow
    head = b"\x89PNG\r\n\x1a\n\0\0\0\r" + size + zlib.crc32(size).to_bytes(4)
    Path("wide.png").write_bytes(head + b"\0\0\0\0IDAT")
    member = tarfile.TarInfo("x.sigmf-data")
    member.size = 2**36
    Path("bomb.tar.gz").write_bytes(zlib.compress(member.tobuf(), wbits=31))
    with zipfile.ZipFile("many.zip", "w") as packed:
        for number in range(10_001 * (name == "many.zip")):
            packed.writestr(str(number), b"")
    status, _, errors = semlink(*arguments)
    assert (status, errors.count("\n"), value in errors, limit in errors) == (2, 1, True, True)


def test_a_recording_stops_while_its_metadata_can_still_be_opened(tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLE_CAPTURE, tmp_path / "c")
    with Capture.open(folder) as capture:
        about, note = capture.about, list(capture.notes.values())[-1]
        last = [capture.recording.metadata[part][-1] for part in ("captures", "annotations")]
    growth = 50  # of its numbers, by the last frame
    assert (len(json.dumps(last)) + growth) * extension.MAX_FRAMES < 0.9 * iq.MAX_METADATA_BYTES
    monkeypatch.setattr("semlink.captures.recorder.MAX_FRAMES", 5)
    frame = Frame(note.header._replace(k=1), True, samples=np.zeros(8, np.complex64))
    with Recorder(folder, about) as recorder:
        recorder.add(frame)
        with pytest.raises(InputError, match="limit of 5 frames"):
            recorder.add(frame)
    with Capture.open(folder) as capture:
        assert len(capture.notes) == 5
