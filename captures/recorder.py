"""Streams frames to a SigMF recording that stays readable wherever it is cut short."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from io import FileIO
from pathlib import Path
from typing import Any, Self

import numpy as np
from sigmf import SigMFFile

from semlink.captures.capture import Capture, Key, key
from semlink.captures.extension import (
    DECLARATION,
    JOURNAL,
    MAX_FRAMES,
    NAME,
    SENT,
    About,
    Note,
    TooLarge,
)
from semlink.captures.iq import DATA, META
from semlink.phy.errors import InputError
from semlink.phy.files import write_bytes
from semlink.phy.modem.layout import Samples
from semlink.phy.radio.device import to_codes
from semlink.phy.radio.frame import Frame

_STEP = 16  # the 12 bits stand at the top of 16, so that other tools see full scale


class Recorder:
    """Writes `capture.sigmf-*` and `sent.sigmf-*` in `folder`, or carries on with those there.

    A frame's samples go out first, then a line in a journal, which `close` moves into the
    metadata. So a kill or a full disk loses only the frame being written.
    """

    def __init__(self, folder: Path, about: About) -> None:
        self.path = folder / f"{NAME}{META}"
        self._about = about.model_copy(update={"sha256": about.digest()})
        self.notes: dict[Key, Note] = {}
        self._too_large: list[TooLarge] = []
        self._began = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if self.path.exists():
            with Capture.open(self.path) as earlier:
                self._about, self._too_large = earlier.about, earlier.too_large
                self.notes = earlier.notes
                for segment in earlier.recording.metadata.get("captures", [])[:1]:
                    self._began = segment.get("core:datetime", self._began)
        folder.mkdir(parents=True, exist_ok=True)
        self._samples = _reopened(folder / f"{NAME}{DATA}", 4)
        self._sent = _reopened(folder / f"{SENT}{DATA}", 8)
        self._places: dict[tuple[int, ...], int] = {}
        sent = {"core:datatype": "cf32_le", "core:description": "The symbols that were sent"}
        write_bytes(folder / f"{SENT}{META}", _document(sent, [{"core:sample_start": 0}], []))
        self._write_metadata(finished=False)
        self._journal = FileIO(self.path.with_suffix(JOURNAL), "w")

    def add(self, frame: Frame, sent: Samples | None = None) -> None:
        if len(self.notes) >= MAX_FRAMES:
            raise InputError(
                f"{self.path} has reached the limit of {MAX_FRAMES:,} frames, and is kept; record "
                "fewer images or points in a run"
            )
        codes = to_codes(frame.samples)
        note = Note(
            sample_start=self._samples.tell() // 4,
            sample_count=len(codes),
            **frame.header._asdict(),
            fault=frame.fault,
            emulated=frame.emulated,
            add_noise=frame.add_noise,
            tx_gain_db=frame.tx_gain_db,
            rx_gain_db=frame.rx_gain_db,
            sent_start=None if sent is None else self._keep(key(frame.header)[:3], sent),
            peak=int(np.abs(codes).max(initial=0)),
        )
        note = note.model_copy(update={"crc32": note.checksum(codes)})
        _append(self._samples, (codes * _STEP).tobytes())
        _append(self._journal, json.dumps(note.stored()).encode() + b"\n")
        self.notes[key(note)] = note

    def add_too_large(self, scheme: int, k: int, images: list[int]) -> None:
        """Images that the sender could not fit in k."""
        _append(self._journal, json.dumps([scheme, k, images]).encode() + b"\n")
        self._too_large.append((scheme, k, images))

    def close(self, finished: bool) -> None:
        for file in (self._samples, self._sent, self._journal):
            file.close()
        self._write_metadata(finished)
        self.path.with_suffix(JOURNAL).unlink()
        if not Path(self._sent.name).stat().st_size:
            for suffix in (META, DATA):
                self.path.with_name(SENT + suffix).unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        # On a full disk the journal stays in place of the metadata, and the first error is told.
        with suppress(*[OSError] if failure else []):
            self.close(finished=not failure)

    def _keep(self, identity: tuple[int, ...], sent: Samples) -> int:
        """Where these symbols stand. A frame's serve every SNR, so they are stored once."""
        if identity not in self._places:
            self._places[identity] = self._sent.tell() // 8
            _append(self._sent, sent.astype("<c8").tobytes())
        return self._places[identity]

    def _write_metadata(self, finished: bool) -> None:
        about = self._about.model_copy(update={"too_large": self._too_large, "finished": finished})
        link, notes = about.settings(), sorted(self.notes.values(), key=lambda n: n.sample_start)
        fields = {
            "core:datatype": "ci16_le",
            "core:sample_rate": link.sample_rate_hz,
            "core:recorder": f"semlink {version('semlink')}",
            "core:hw": "emulated radio" if about.emulated else about.radio.get("rx hw_model", ""),
            "core:description": "semlink frames" + ", emulated" * about.emulated,
            "core:extensions": [DECLARATION],
            **about.stored(),
        }
        starts = sorted({0, *(note.sample_start for note in notes if note.sample_count)})
        segments: list[dict[str, Any]] = [
            {"core:sample_start": start, "core:frequency": link.frequency_hz} for start in starts
        ]
        segments[0]["core:datetime"] = self._began
        annotations = [{"core:label": f"frame {note.number}", **note.stored()} for note in notes]
        write_bytes(self.path, _document(fields, segments, annotations))


def _document(
    fields: dict[str, Any], segments: list[dict[str, Any]], annotations: list[dict[str, Any]]
) -> bytes:
    recording = SigMFFile({"global": fields, "captures": segments, "annotations": annotations})
    return f"{recording.dumps(pretty=False)}\n".encode()


def _reopened(path: Path, sample_bytes: int) -> FileIO:
    """Open to append, after the last whole sample."""
    file = FileIO(path, "a")
    file.seek(file.truncate(file.tell() // sample_bytes * sample_bytes))
    return file


def _append(file: FileIO, content: bytes) -> None:
    rest = memoryview(content)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError as error:
        raise OSError(f"cannot write {file.name}: {error.strerror}") from None
