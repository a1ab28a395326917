"""The typed adapter for one Pluto under pyadi-iio. Every setting is read back."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from semlink.phy.errors import Fault, RadioError
from semlink.phy.radio import libiio
from semlink.phy.radio.device import FULL_SCALE, Samples, to_dac
from semlink.phy.radio.settings import MIN_TX_GAIN_DB

PHY, RX_CORE, TX_CORE = "ad9361-phy", "cf-ad9361-lpc", "cf-ad9361-dds-core-lpc"
STATUS_REGISTER, OVERFLOW_BIT = 0x80000088, 4
RX, TX, RX_LO, TX_LO = "in voltage0", "out voltage0", "out altvoltage0", "out altvoltage1"

_DAC_STEP = 16  # the converter takes the top 12 of 16 bits
_FAULTS: dict[int | None, Fault] = {
    errno.ETIMEDOUT: "time-out",
    **dict.fromkeys(
        (errno.EPIPE, errno.ECONNRESET, errno.ECONNREFUSED, errno.ENODEV), "dropped connection"
    ),
}


class Sdr:
    """A connection to a Pluto. Opening it changes nothing."""

    def __init__(self, uri: str, timeout_s: float) -> None:
        adi, iio = libiio.load()
        self.uri, self._dropped = uri, False
        with self._doing("connecting"):
            # pyadi-iio would hide the cause of a failure, so it is given an open context.
            self._context = iio.Context(uri)
            self._context.set_timeout(round(1000 * timeout_s))
            for name in (PHY, RX_CORE, TX_CORE):
                if self._context.find_device(name) is None:
                    raise RadioError(f"{uri} is not a Pluto: it has no {name}")
            self._pluto = adi.Pluto(self._context)
        self.identity: dict[str, str] = {
            name: self._context.attrs.get(name, "")
            for name in ("hw_model", "hw_serial", "fw_version")
        }

    @property
    def emulated(self) -> bool:
        return "emulated" in self.identity["hw_model"]

    def read(self, channel: str, name: str, device: str = PHY) -> str:
        """`channel` is such as `RX`; or "" for the device's own attributes, or "debug"."""
        with self._doing(f"reading {name}"):
            return str(self._attribute(channel, name, device).value)

    def write(self, channel: str, name: str, value: object, device: str = PHY) -> None:
        with self._doing(f"setting {name} to {value}"):
            self._attribute(channel, name, device).value = str(value)

    def set(
        self, channel: str, name: str, value: float | str, device: str = PHY, within: float = 0
    ) -> None:
        """Write, and check that the radio took it: some settings are clamped without a word."""
        self.write(channel, name, value, device)
        self.expect(channel, name, value, device, within)

    def expect(
        self, channel: str, name: str, value: float | str, device: str = PHY, within: float = 0
    ) -> None:
        found = self.read(channel, name, device).split()[0]
        if found != value if isinstance(value, str) else abs(float(found) - value) > within:
            raise RadioError(f"{self.uri}: {name} reads back as {found}, not {value}")

    def set_sample_rate(self, rate_hz: int) -> None:
        """pyadi-iio also loads the filter that the rate needs."""
        with self._doing(f"setting the sample rate to {rate_hz}"):
            self._pluto.sample_rate = rate_hz
        self.expect(RX, "sampling_frequency", rate_hz, within=5)
        exact = int(self.read(RX, "sampling_frequency"))
        # Another program may have left the FPGA dividing the rate by 8.
        self.set(RX, "sampling_frequency", exact, RX_CORE, within=5)
        self.set(TX, "sampling_frequency", exact, TX_CORE, within=5)

    def push(self, samples: Samples, cyclic: bool) -> None:
        codes = np.pad(to_dac(samples), (0, len(samples) % 2)) * _DAC_STEP
        with self._doing("sending"):
            if cyclic or self._pluto.tx_cyclic_buffer:
                self.destroy("tx")
                self._pluto.tx_cyclic_buffer = cyclic
            self._pluto.tx(codes)

    def pull(self, count: int) -> Samples:
        even = count + count % 2
        with self._doing("receiving"):
            if self._pluto.rx_buffer_size != even:
                self.destroy("rx")  # a new size is ignored until then
                self._pluto.rx_buffer_size = even
            if self._pluto._rxbuf:
                self._note_overflow()  # the driver clears the flag as each read begins
            else:
                self._pluto._rx_init_channels()
            buffer = self._pluto._rxbuf
            try:
                samples: Samples = self._pluto.rx().astype(np.complex64)
            finally:
                self._pluto._rxbuf = buffer  # a failed read forgets it, and `destroy` must not
            self._note_overflow()
        if len(samples) != even:
            raise RadioError(
                f"{self.uri}: short read of {len(samples)} of {even} samples", "short read"
            )
        return samples[:count] / np.float32(FULL_SCALE)

    def destroy(self, which: Literal["rx", "tx"]) -> None:
        """Destroy a buffer now. pyadi-iio only drops its reference, and a traceback can hold
        another, which would keep it sending and crash Python at exit."""
        if buffer := getattr(self._pluto, f"_{which}buf"):
            buffer.__del__()
            buffer._buffer = None
        getattr(self._pluto, f"{which}_destroy_buffer")()

    def overflowed(self) -> bool:
        """Whether samples were dropped during a read or between two, since this was last asked."""
        dropped, self._dropped = self._dropped, False
        return dropped

    def wake(self) -> None:
        """A sleeping radio refuses every setting. In this state it takes them, and cannot send."""
        if self.read("", "ensm_mode") != "fdd":
            self.write("", "ensm_mode", "alert")

    def silence(self) -> None:
        """Stop every emission, whatever this or another program left on. A step that the radio
        refuses does not keep the others from being tried."""
        transmitters = self._outputs(PHY, "hardwaregain")
        steps: list[tuple[str, str, float, str]] = [
            *((tx, "hardwaregain", MIN_TX_GAIN_DB, PHY) for tx in transmitters),
            (TX_LO, "powerdown", 1, PHY),
            # The tones take over whenever a buffer is destroyed, even if they were disabled.
            *((tone, "scale", 0, TX_CORE) for tone in self._outputs(TX_CORE, "scale")),
        ]
        refused = []
        for step in steps:
            try:
                self.set(*step)
            except RadioError as error:
                refused.append(error)
                if error.fault != "radio error":
                    break  # the rest would only time out too
        self.destroy("tx")
        self.destroy("rx")
        if refused:
            raise refused[0]

    def close(self) -> None:
        """Let go of the radio, which over USB can have only one client."""
        self.destroy("tx")
        self.destroy("rx")
        self._context.__del__()
        self._context._context = None

    def _note_overflow(self) -> None:
        """Only with a buffer open: without one, every sample is dropped and the flag stays set."""
        core = self._context.find_device(RX_CORE)
        if core.reg_read(STATUS_REGISTER) & OVERFLOW_BIT:
            core.reg_write(STATUS_REGISTER, OVERFLOW_BIT)
            self._dropped = True

    def _outputs(self, device: str, name: str) -> list[str]:
        """The output channels that have this attribute. A Rev. C can have a second transmitter."""
        channels = self._context.find_device(device).channels
        return [f"out {one.id}" for one in channels if one.output and name in one.attrs]

    def _attribute(self, channel: str, name: str, device: str) -> Any:
        owner = self._context.find_device(device)
        if " " in channel:
            direction, label = channel.split()
            owner = owner.find_channel(label, direction == "out")
        attributes = getattr(owner, "debug_attrs" if channel == "debug" else "attrs", {})
        if name not in attributes:
            raise RadioError(f"{self.uri} has no {name}; update its firmware")
        return attributes[name]

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fault = _FAULTS.get(error.errno, "radio error")
            cause = error.strerror if fault == "radio error" or what == "connecting" else fault
            if error.errno == errno.EBUSY:
                cause = "another program is using it"
            raise RadioError(f"{self.uri}: {what} failed ({cause})", fault) from None
