"""Frame headers that pass their CRC and lie, and iiod commands that ask for too much."""

import errno
import socket

import numpy as np
import pytest

from semlink.phy import Emulator
from semlink.phy.modem import header as headers
from semlink.phy.modem import layout, receiver
from semlink.phy.modem.layout import Header
from semlink.phy.modem.transmitter import modulate

SOUND = Header(7, 1, 2, 32, 0, 4, 0)
PAYLOAD = np.ones((4, 32), np.complex64)
RX, TX = "iio:device3", "iio:device2"


@pytest.mark.parametrize(
    "fields", [{"k": 100_000, "images": 1}, {"k": 2**32 - 1}, {"k": 0}, {"images": 65_535}]
)
def test_an_absurd_header_hides_no_later_frame(monkeypatch, fields):
    absurd = headers.encode(SOUND._replace(**fields))
    with monkeypatch.context() as patch:
        patch.setattr(headers, "encode", lambda _: absurd)
        first = modulate(SOUND, PAYLOAD)
    samples = np.concatenate([first, modulate(SOUND, PAYLOAD)])
    assert receiver.Receiver(4e6, 2.44e9, 55).first(samples, SOUND).start == len(first)


@pytest.mark.parametrize("frequency_hz", [70e6, 1e3, -1e3])
def test_no_carrier_offset_leads_the_kernels_outside_the_samples(monkeypatch, frequency_hz):
    header = SOUND._replace(k=100_000, images=1)
    frame = modulate(header, np.ones((1, header.k), np.complex64))[: -layout.GUARD // 2]
    frame *= np.exp(-2j * np.pi * 1.5e-3 * np.arange(len(frame)))
    cut, within = receiver._cut, []

    def checked(samples, places, *rest):
        within.append(0 <= places.min() <= places.max() <= len(samples) - layout.FFT)
        if within[-1]:
            cut(samples, places, *rest)

    monkeypatch.setattr(receiver, "_cut", checked)
    receiver.Receiver(20e6, frequency_hz, 400).receive(frame)
    assert set(within) == {True}


@pytest.mark.parametrize(
    ("commands", "replies"),
    [
        ([f"OPEN {RX} {2**24} 00000003"], [-errno.ENOMEM]),
        ([f"OPEN {RX} 64 00000003", f"READBUF {RX} {2**26}"], [0, -errno.EINVAL]),
        ([f"OPEN {TX} 64 00000003", f"WRITEBUF {TX} 260"], [0, -errno.EINVAL]),
        ([f"OPEN {RX} 64 00000003", f"SET {RX} BUFFERS_COUNT 64"], [0, -errno.EBUSY]),
        ([f"WRITE iio:device1 calib_mode {2**40}"], [-errno.EINVAL]),
        (["x" * 1024 + "TIMEOUT 1", "TIMEOUT 1"], [-errno.EINVAL, 0]),
    ],
)
def test_each_bad_command_gets_one_error_reply(commands, replies):
    with Emulator() as emulator:
        port = int(emulator.uris[0].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
            connection.sendall("".join(f"{command}\r\n" for command in commands).encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile() as answers:
                assert list(map(int, answers)) == replies
