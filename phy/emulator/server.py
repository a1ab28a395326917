"""Serves emulated Plutos on loopback, in the text protocol of iiod 0.25."""

import errno
import socket
import socketserver
import threading
from contextlib import suppress
from typing import Self

from semlink.phy.emulator import description
from semlink.phy.emulator.board import MAX_BUFFER_SAMPLES, Board
from semlink.phy.emulator.description import Key
from semlink.phy.errors import InputError
from semlink.phy.radio.sdr import RX_CORE, TX_CORE
from semlink.phy.radio.settings import Impairments
from semlink.phy.radio.software import KERNEL_BUFFERS

_LONGEST_LINE, _LONGEST_VALUE = 1024, 65536
_BYTES_PER_SAMPLE = 4
_BOTH_CHANNELS = "00000003"


class _Session(socketserver.StreamRequestHandler):
    """One connection. A client opens another for each buffer."""

    server: "_Server"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.board = self.server.board
        self.opened: dict[str, int] = {}
        """The bytes in each buffer that this connection has open."""
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                self._serve()
        finally:
            self.server.connections.discard(self.connection)
            with self.board.lock:
                for device in self.opened:
                    self.board.close(device)

    def _serve(self) -> None:
        while line := self.rfile.readline(_LONGEST_LINE):
            while len(line) == _LONGEST_LINE and not line.endswith(b"\n"):
                line = b"? " + self.rfile.readline(_LONGEST_LINE - 2)  # one error for all of it
            if not (words := line.decode("ascii", "replace").split()):
                continue
            if words[0] == "EXIT":
                return
            try:
                reply = self._answer(words)
            except ConnectionError:
                raise
            except OSError as error:
                reply = _status(-(error.errno or errno.EIO))
            except (ValueError, KeyError):
                reply = _status(-errno.EINVAL)
            self.wfile.write(reply)

    def _answer(self, words: list[str]) -> bytes:
        board = self.board
        match words:
            case ["PRINT"]:
                return _block(description.xml(self.server.serial))
            case ["VERSION"]:
                return b"0.25.semlink\n"
            case ["TIMEOUT", _]:
                return _status(0)
            case ["GETTRIG", _]:
                return _status(-errno.ENOENT)
            case ["SET", device, "BUFFERS_COUNT", count]:
                with board.lock:
                    if description.IDS[device] in board.buffers:
                        raise OSError(errno.EBUSY, "in use")
                    if description.IDS[device] == RX_CORE:
                        board.radio.kernel_buffers = min(max(int(count), 1), 64)
                return _status(0)
            case ["READ", *path]:
                with board.lock:
                    return _block(board.chip.read(_key(path)).encode() + b"\0")
            case ["WRITE", *path, size]:
                text = self._take(int(size), _LONGEST_VALUE).rstrip(b"\0\n").decode()
                with board.lock:
                    board.write(_key(path), text)
                return _status(int(size))
            case ["OPEN", device, samples, mask, *cyclic] if mask == _BOTH_CHANNELS:
                name = description.IDS[device]
                with board.lock:
                    queued = KERNEL_BUFFERS if name == TX_CORE else board.radio.kernel_buffers
                    if int(samples) * queued > MAX_BUFFER_SAMPLES:
                        raise OSError(errno.ENOMEM, "too large")
                    board.open(name, int(samples), cyclic == ["CYCLIC"])
                self.opened[name] = int(samples) * _BYTES_PER_SAMPLE
                return _status(0)
            case ["CLOSE", device]:
                del self.opened[description.IDS[device]]
                with board.lock:
                    board.close(description.IDS[device])
                return _status(0)
            case ["WRITEBUF", device, size] if self._fits(device, TX_CORE, size):
                self.wfile.write(_status(0))
                data = self._take(int(size), self.opened[TX_CORE])
                with board.lock:
                    board.push(data)
                return _status(len(data))
            case ["READBUF", device, size] if self._fits(device, RX_CORE, size):
                return self._samples(int(size) // _BYTES_PER_SAMPLE)
        raise ValueError

    def _fits(self, device: str, name: str, size: str) -> bool:
        """Whether `size` bytes are whole samples, within a buffer that is open."""
        within = 0 < int(size) <= self.opened.get(name, 0)
        return description.IDS[device] == name and within and not int(size) % _BYTES_PER_SAMPLE

    def _take(self, size: int, most: int) -> bytes:
        if not 0 < size <= most or len(data := self.rfile.read(size)) < size:
            self.wfile.write(_status(-errno.EINVAL))
            raise ConnectionAbortedError  # there is no telling where the next command starts
        return data

    def _samples(self, count: int) -> bytes:
        with self.board.lock:
            self.board.reads += 1
            fault = self.board.faults.pop(self.board.reads, None)
            data = self.board.pull(count, overflow=fault == "overflow")
        if fault == "timeout":
            return _status(-errno.ETIMEDOUT)
        if fault == "hang":
            return b""
        if fault == "disconnect":
            self.server.disconnect()
            raise ConnectionAbortedError
        short = fault == "short-read"
        data = data[: count // 2 * _BYTES_PER_SAMPLE] if short else data
        return _status(len(data)) + f"{_BOTH_CHANNELS}\n".encode() + data + _status(0) * short


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int, board: Board, serial: str) -> None:
        self.board, self.serial = board, serial
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Session)

    def disconnect(self) -> None:
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Emulator:
    """One Pluto cabled to itself or, if `pair`, two that hear each other and have separate clocks.

    They listen on `port` and the next one; 0 takes any that are free.
    """

    def __init__(
        self,
        port: int = 0,
        pair: bool = False,
        impairments: Impairments | None = None,
        seed: int = 0,
    ) -> None:
        faults, lock = impairments or Impairments(), threading.Condition()
        first, second = faults.tx_ppm, faults.rx_ppm
        clocks = [(second, first), (first, second)] if pair else [(first, first)]
        self.boards = [
            Board(faults.model_copy(update={"tx_ppm": tx, "rx_ppm": rx}), seed + number, lock)
            for number, (tx, rx) in enumerate(clocks)
        ]
        self._servers: list[_Server] = []
        for number, board in enumerate(self.boards):
            board.heard_by = self.boards[-1 - number]
            board.retune()
            try:
                server = _Server(port and port + number, board, f"emulated-{number + 1}")
            except (OSError, OverflowError) as error:
                self.close()
                raise InputError(f"cannot listen on port {port + number}: {error}") from None
            self._servers.append(server)
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.uris = [f"ip:127.0.0.1:{server.server_address[1]}" for server in self._servers]

    def close(self) -> None:
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.disconnect()
            server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _key(path: list[str]) -> Key:
    match path:
        case [device, "INPUT" | "OUTPUT" as direction, label, name]:
            channel = f"{direction.lower().removesuffix('put')} {label}"
        case [device, "DEBUG", name]:
            channel = "debug"
        case [device, name]:
            channel = ""
        case _:
            raise ValueError
    return description.IDS[device], channel, name


def _status(value: int) -> bytes:
    return f"{value}\n".encode()


def _block(data: bytes) -> bytes:
    return _status(len(data)) + data + b"\n"
