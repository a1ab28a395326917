"""A recording that semlink made: its frames, each checked against its checksum."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from semlink.captures.extension import FORMAT, JOURNAL, About, Note, TooLarge
from semlink.captures.iq import Recording, open_recording, read_metadata
from semlink.phy.errors import InputError
from semlink.phy.modem.layout import Header, Samples
from semlink.phy.radio.device import FULL_SCALE

Key = tuple[int, int, int, int]

_TOO_LARGE: TypeAdapter[TooLarge] = TypeAdapter(TooLarge)


def key(header: Header | Note) -> Key:
    """What makes a frame the same one, whenever it was sent."""
    return header.scheme, header.k, header.first_image, header.snr_cdb


class Capture:
    """`damage` counts the frames that could not be read, by cause, as they are met."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.path = recording, recording.path
        self.about = _about(recording)
        try:
            self.settings = self.about.settings()
        except ValidationError:
            raise InputError(f"{self.path} is damaged: its semlink:link is not valid") from None
        self.damage: Counter[str] = Counter()
        self.too_large = list(self.about.too_large)
        self.notes: dict[Key, Note] = {}
        """A frame that a resumed run sent again stands here as that run scored it."""
        for entry in (*recording.annotations, *self._journal()):
            try:
                if isinstance(entry, list):
                    self.too_large.append(_TOO_LARGE.validate_python(entry))
                elif any(name.startswith("semlink:") for name in entry):
                    note = Note.model_validate(entry)
                    self.notes[key(note)] = note
            except ValidationError:
                self.damage["wrongly annotated"] += 1

    @classmethod
    @contextmanager
    def open(cls, path: str | Path) -> Iterator["Capture"]:
        """A capture's file, its folder, its run's folder, or an archive of it."""
        with open_recording(path) as recording:
            yield cls(recording)

    @property
    def sha256(self) -> str:
        """Stands for the settings and all the frames, in whatever form they are stored."""
        checks = sorted(note.crc32 for note in self.notes.values())
        return hashlib.sha256(f"{self.about.sha256} {checks}".encode()).hexdigest()

    def problems(self) -> list[str]:
        """What has been found wrong so far, in words."""
        found = [f"{count} frames are {how}" for how, count in self.damage.items()]
        return found + ["its recording was stopped early"] * (not self.about.finished)

    def samples(self, note: Note) -> Samples | None:
        """Exactly what the receiver was given, or None if that is cut or altered."""
        start = note.sample_start - self.recording.core.offset
        rails = self.recording.read(start, note.sample_count * (start >= 0)).view(np.float32)
        if len(rails) < 2 * note.sample_count:
            self.damage["cut off"] += 1
            return None
        with np.errstate(invalid="ignore", over="ignore"):
            largest = max(rails.max(initial=0), -rails.min(initial=0), np.float32(1e-30))
            rails *= note.peak / largest
            codes = np.rint(rails, out=rails).astype("<i2")
        if note.checksum(codes) != note.crc32:
            self.damage["altered"] += 1
            return None
        rails *= np.float32(1 / FULL_SCALE)
        return rails.view(np.complex64)

    def source_level(self, snr_cdb: float) -> int:
        """The lowest recorded SNR that is at least this one, both in hundredths of a decibel."""
        levels = self.about.snr_cdb
        if snr_cdb > max(levels):
            raise InputError(
                f"{snr_cdb / 100:g} dB is above the highest SNR in {self.path}, "
                f"{max(levels) / 100:g} dB; noise can be added but not taken away"
            )
        return min(level for level in levels if level >= snr_cdb)

    def _journal(self) -> Iterator[Any]:
        """What a recorder that was stopped had not yet moved into the metadata."""
        folder, name = self.recording.folder, self.recording.name + JOURNAL
        if name not in folder.glob(f"*{JOURNAL}"):
            return
        lines = read_metadata(self.path, folder, name).split(b"\n")
        for line in lines[:-1]:  # the last is unfinished, or empty
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                entry = None
            yield entry if isinstance(entry, dict | list) else []


def _about(recording: Recording) -> About:
    fields = recording.metadata["global"]
    if "semlink:format" not in fields:
        raise InputError(
            f"{recording.path} was not recorded by semlink; `semlink inspect` opens any IQ"
        )
    if isinstance(version := fields["semlink:format"], int) and version > FORMAT:
        raise InputError(f"{recording.path} is from a later semlink; upgrade to open it")
    try:
        about = About.model_validate(fields)
        digest = about.digest()
    except (ValueError, RecursionError) as error:
        name = error.errors()[0]["loc"][0] if isinstance(error, ValidationError) else "global"
        raise InputError(f"{recording.path} is damaged: its {name} is not valid") from None
    if about.sha256 != digest:
        raise InputError(
            f"{recording.path} has been altered: its settings or labels do not match their checksum"
        )
    return about
