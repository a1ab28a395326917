"""For each parser, a function that makes sound inputs and returns an attempt at damaging one."""

import copy
import gzip
import io
import json
import lzma
import re
import struct
import tarfile
import threading
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from mutations import NUMBERS, REALS, TEXTS, damaged, edited, times

from semlink.captures import Capture, survey
from semlink.captures.extension import About, Note
from semlink.captures.playback import Playback
from semlink.phy.emulator.board import Board
from semlink.phy.emulator.chip import Chip
from semlink.phy.emulator.server import _Session
from semlink.phy.modem import header as headers
from semlink.phy.modem import layout
from semlink.phy.modem.receiver import Receiver
from semlink.phy.modem.transmitter import modulate
from semlink.phy.radio.settings import Impairments
from semlink.semantic.bpg import codec, container
from semlink.semantic.bpg.budget import Compressor
from semlink.testbed import load_experiment, load_split, replay, run


def bpg():
    grey = load_split("fashion-mnist-sample", "test", limit=3).images
    colour = np.concatenate(list(grey))[:, :27, :23]
    files = [codec.encode(grey[0], qp) for qp in (10, 45)]
    files += [codec.encode(colour, 30, chroma=chroma) for chroma in ("444", "420")]
    files += [codec.encode(np.tile(colour, (1, 3, 4)), 40), codec.encode(colour, 0, lossless=True)]
    compressor = Compressor(grey[0].shape)
    payloads = compressor.fit(grey, budget_bytes=60)

    def attempt(random):
        file, part = random.choice(files), random.choice(["file", "headers", "slice", "payload"])
        yield part
        if part == "payload":  # what a link delivers when both ends know the headers
            picture = compressor.restore(damaged(random, random.choice(payloads)))
        elif part == "slice":
            parsed = container.parse(file)
            if random.random() < 0.02:  # a few bytes that claim a picture at the limits
                sides = random.choices([1, 2048, 4096, container.MAX_SIDE], k=2)
                parsed = replace(parsed, layout=container.Layout(*sides, parsed.layout.sampling))
            parsed = replace(parsed, stream=damaged(random, parsed.stream))
            picture = codec.decode(parsed.to_bytes())
        else:
            picture = codec.decode(damaged(random, file, 32 if part == "headers" else None))
        assert (picture.dtype, picture.ndim) == (np.uint8, 3)

    return attempt


def header():
    sound = layout.Header(7, 3, 1, 64, 0, 4, 1000)
    payload = np.ones((sound.images, sound.k), np.complex64)
    frame = modulate(sound, payload)
    receivers = [Receiver(4e6, 2.44e9, 55), Receiver(20e6, 70e6, 400)]
    receivers[0].receive(frame)
    head = slice(layout.PREAMBLE_ROWS * layout.PERIOD, layout.HEAD_ROWS * layout.PERIOD)

    def attempt(random):
        """A damaged frame comes first, and the sound one after it must still be heard."""
        if random.random() < 0.7:
            yield "fields under a good CRC"
            fields = list(sound)
            for _ in times(random):
                at = random.randrange(len(fields))
                value = random.choice([*NUMBERS, random.getrandbits(random.randrange(1, 33))])
                bits = 8 * struct.calcsize(headers._FIELDS.format[1 + at])
                fields[at] = value % 2**bits - (at == len(fields) - 1) * 2**15
            with patch.object(headers, "encode", return_value=headers.encode(fields)):
                first = modulate(sound, payload)
        else:
            yield "samples"
            first, codes = frame.copy(), (frame[head].view(np.float32) * 2**15).astype("<i2")
            content = damaged(random, codes.tobytes()).ljust(codes.nbytes, b"\0")[: codes.nbytes]
            first[head].view(np.float32)[:] = np.frombuffer(content, "<i2") / 2**15
        receiver, whole = random.choice(receivers), random.random() < 0.9
        # Silence lets a stream's receiver get past the longest frame that a header can claim.
        silence = np.zeros(0 if whole else layout.length(100_000), np.complex64)
        samples = np.concatenate([first, frame, silence])
        if whole:
            heard = receiver.receive(samples)
        else:
            receiver.restart()
            pieces = np.split(samples, sorted(random.sample(range(len(samples)), 3)))
            heard = [one for piece in pieces for one in receiver.feed(piece)]
        for one in heard:
            assert one.symbols.shape == (one.header.images, one.header.k)
            assert np.isfinite([one.symbols, one.gains, one.noise_variance]).all()
        assert [one.header for one in heard if one.start == len(first)] == [sound]
        yield "heard" if len(heard) > 1 else "passed over"

    return attempt


def capture():
    patch("semlink.testbed.completion.write_report").start()
    settings = ["link.kind=software", "link.record=true", "data.limit=4"]
    settings += ["sweep={ k = 96, snr_db = 10 }", "scheme.1.pairs=['4qam 1/2']"]
    run(load_experiment(None, settings), "run")
    meta = Path("run/captures/capture.sigmf-meta")
    data, journal = meta.with_suffix(".sigmf-data"), meta.with_suffix(".journal")
    sound, samples = json.loads(meta.read_text()), data.read_bytes()
    codes = np.frombuffer(samples, "<i2") >> 4
    sound["global"] |= {"core:trailing_bytes": 0, "core:dataset": data.name, "core:sha512": ""}
    sound["captures"][1]["core:header_bytes"] = 0
    lines = [*sound["annotations"], [1, 96, [0, 2]]]
    archives = _archives(json.dumps(sound).encode(), samples)
    replay(meta, "again")
    survey(meta)

    def attempt(random):
        parts = {"text": 10, "core": 25, "extension": 15, "notes": 15, "journal": 5, "run": 10}
        (part,) = random.choices([*parts, "archive"], [*parts.values(), 20])
        yield part
        path, metadata = meta, copy.deepcopy(sound)
        fields = metadata["global"]
        journal.unlink(missing_ok=True)
        if part == "core":
            ours = {name: fields.pop(name) for name in list(fields) if "semlink:" in name}
            metadata = edited(random, metadata | {"annotations": [{"core:sample_start": 0}]})
            with suppress(KeyError, TypeError):
                metadata["global"] |= ours
                metadata["annotations"] += sound["annotations"]
        elif part == "extension":
            recorded = fields.pop("semlink:run")
            metadata["global"] = edited(random, fields) | {"semlink:run": recorded}
        elif part == "run":
            fields["semlink:run"] = edited(random, fields["semlink:run"])
        elif part == "notes":
            metadata["annotations"] = edited(random, metadata["annotations"])
        elif part == "journal":
            text = "".join(f"{json.dumps(line)}\n" for line in edited(random, lines)).encode()
            journal.write_bytes(damaged(random, text) if random.random() < 0.5 else text)
        if part in ("extension", "run", "notes") and random.random() < 0.9:
            _repair(metadata, codes)
        text = json.dumps(metadata).encode()
        if part == "archive":
            path = Path(f"packed{(suffix := random.choice(list(archives)))}")
            path.write_bytes(_damaged_archive(random, suffix, archives[suffix]))
        else:
            meta.write_bytes(damaged(random, text) if part == "text" else text)
        if part in ("text", "core", "archive") and random.random() < 0.2:
            json.dumps(survey(path).summary, allow_nan=False)
        elif part == "run" or random.random() < 0.02:
            replay(path, "again", overwrite=True)
        else:
            with Capture.open(path) as opened:
                for note in list(opened.notes.values())[-1:]:
                    Playback(opened).frame(note, opened.source_level(note.snr_cdb))

    return attempt


def _repair(metadata, codes):
    """Make the checksums fit whatever can still be read."""
    with suppress(ValueError, RecursionError):
        metadata["global"]["semlink:sha256"] = About.model_validate(metadata["global"]).digest()
    for entry in metadata["annotations"]:
        with suppress(ValueError):
            note = Note.model_validate(entry)
            own = codes[2 * note.sample_start :][: 2 * note.sample_count]
            entry["semlink:crc32"] = note.checksum(own)


def _archives(metadata, samples):
    members = {"a/é.sigmf-meta": metadata, "a/capture.sigmf-data": samples}
    tar, packed = io.BytesIO(), io.BytesIO()
    with (
        tarfile.open(fileobj=tar, mode="w", format=tarfile.PAX_FORMAT) as first,
        zipfile.ZipFile(packed, "w") as second,
    ):
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            first.addfile(member, io.BytesIO(content))
            second.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    plain = tar.getvalue()
    squeezed = {".gz": gzip.compress(plain, mtime=0), ".xz": lzma.compress(plain, preset=0)}
    return {".sigmf": plain, ".tar": plain, ".zip": packed.getvalue(), **squeezed}


def _damaged_archive(random, suffix, content):
    if suffix == ".zip" and random.random() < 0.7:  # its directory is at the end
        return content[:-160] + damaged(random, content[-160:])
    if suffix != ".tar":
        return damaged(random, content, random.choice([100, 2000, None]))
    # One header's size, kind or other bytes, under a good checksum.
    at = random.choice([found.start() - 257 for found in re.finditer(b"ustar\0", content)])
    block = bytearray(content[at : at + 512])
    if random.random() < 0.5:
        size = random.choice([*NUMBERS, -512, -1024])
        block[124:136] = (b"\xff" if size < 0 else b"\x80") + (size % 256**11).to_bytes(11)
    if random.random() < 0.5:
        block[156] = random.choice(b"01257xgLKS")
    if random.random() < 0.3:
        block = bytearray(damaged(random, block).ljust(512, b"\0")[:512])
    block[148:156] = b"%06o\0 " % (sum(block[:148] + block[156:]) + 8 * ord(" "))
    content = content[:at] + block + content[at + 512 :]
    return gzip.compress(content, 0) if random.random() < 0.3 else content


def iiod():
    board = Board(Impairments(), 0, threading.Condition())
    server = SimpleNamespace(board=board, serial="1", connections=set())
    phy, tx, rx = (f"iio:device{number}" for number in (1, 2, 3))
    writes = {
        f"{phy} INPUT voltage0 gain_control_mode": "manual",
        f"{phy} INPUT voltage0 hardwaregain": "30",
        f"{phy} OUTPUT voltage0 hardwaregain": "-20",
        f"{phy} OUTPUT voltage0 rf_bandwidth": "4000000",
        f"{phy} INPUT voltage0 sampling_frequency": "20000000",
        f"{phy} OUTPUT altvoltage1 frequency": "2400000000",
        f"{phy} OUTPUT altvoltage1 powerdown": "0",
        f"{phy} DEBUG loopback": "0",
        f"{phy} calib_mode": "tx_quad",
        f"{rx} DEBUG direct_reg_access": "0x80000088 0x6",
    }
    sound = [("VERSION", ""), ("TIMEOUT 500", ""), (f"GETTRIG {rx}", ""), ("PRINT", "")]
    sound += [(f"SET {rx} BUFFERS_COUNT 4", ""), (f"OPEN {rx} 64 00000003", "")]
    sound += [(f"OPEN {tx} 16 00000003 CYCLIC", ""), (f"WRITEBUF {tx} SIZE", "0123" * 16)]
    sound += [(f"READBUF {rx} 256", "")]
    sound += [(f"WRITE {path} SIZE", value) for path, value in writes.items()]
    sound += [(f"READBUF {rx} 256", ""), (f"READ {phy} INPUT voltage0 hardwaregain", "")]
    sound += [(f"CLOSE {tx}", ""), (f"CLOSE {rx}", "")]
    words = sorted({word for line, _ in sound for word in line.split()})
    values = [*map(str, NUMBERS + REALS), *TEXTS]

    def spelt(commands):
        sized = (f"{line.replace('SIZE', str(len(body)))}\r\n{body}" for line, body in commands)
        return "".join(sized).encode("latin-1", "replace")

    def converse(request):
        board.chip = Chip()
        board.retune()
        replies = io.BytesIO()
        connection = _Connection(request, replies.write)
        _Session(connection, None, server)
        assert not board.buffers
        return replies.getvalue()

    def attempt(random):
        commands, part = list(sound), random.choice(["bytes", "words", "values", "order"])
        yield part
        for _ in times(random) if part != "bytes" else ():
            at = random.choice([n for n, (_, b) in enumerate(commands) if b or part != "values"])
            line, body = commands[at]
            if part == "words":
                own = line.split(" ")
                place = random.randrange(len(own))
                own[place] = random.choice(values if own[place].isdigit() else words + values)
                commands[at] = " ".join(own), body
            elif part == "values":  # with the right length in front
                commands[at] = line, random.choice(values) or "\n"
            else:
                commands.insert(at, commands.pop(random.randrange(len(commands))))
        request = spelt(commands)
        replies = converse(damaged(random, request) if part == "bytes" else request)
        assert converse(b"VERSION\r\n").startswith(b"0.25")
        yield "error reply" if _errors(replies) > usual else "accepted"

    usual = _errors(converse(spelt(sound)))
    assert usual == 1  # GETTRIG
    return attempt


def _errors(replies):
    return len(re.findall(rb"-\d\d?\n", replies))


class _Connection:
    """What a session needs of a socket."""

    def __init__(self, request, sendall):
        self.makefile = lambda *_: io.BytesIO(request)
        self.setsockopt, self.sendall = lambda *_: None, sendall


PARSERS = {parser.__name__: parser for parser in (bpg, header, capture, iiod)}
