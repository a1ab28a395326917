"""A first-contact self-test of a Pluto."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Literal, NamedTuple

import numpy as np

from semlink.phy.errors import InputError, RadioError
from semlink.phy.modem.layout import Header
from semlink.phy.modem.transmitter import modulate
from semlink.phy.radio import libiio
from semlink.phy.radio.frame import find, receiver
from semlink.phy.radio.loop import Loop
from semlink.phy.radio.pluto import Pluto
from semlink.phy.radio.sdr import RX, RX_LO
from semlink.phy.radio.settings import PlutoSettings

_HEADER = Header(experiment=0, number=1, scheme=0, k=32, first_image=0, images=512, snr_cdb=1500)
_SYMBOLS = np.ones((_HEADER.images, _HEADER.k), np.complex64)
_READ, _READS = 2**17, 30


class Check(NamedTuple):
    name: str
    outcome: Literal["ok", "failed", "skipped"]
    detail: str
    """What was found and, after a failure, what to do."""


def check_radio(settings: PlutoSettings, transmit: bool) -> Iterator[Check]:
    """Run the checks in turn. Only the last sends anything out, and only if `transmit`."""
    with ExitStack() as stack:
        try:
            found = libiio.versions()
        except InputError as error:
            yield Check("libraries", "failed", str(error))
            return
        yield Check("libraries", "ok", ", ".join(" ".join(item) for item in found.items()))
        try:
            radio = stack.enter_context(closing(Pluto(settings)))
        except InputError as error:
            advice = "check the URI, the cable to the Pluto's data port, and other programs"
            yield Check("connection", "failed", f"{error}; {advice}")
            return
        yield Check("connection", "ok", ", ".join(filter(None, radio.sdr("rx").identity.values())))
        for name, (check, advice) in _CHECKS.items():
            if check is _frame and not transmit:
                how = "cable TX to RX through a 30 dB attenuator, and give --frequency"
                yield Check(name, "skipped", f"it would transmit: {how}")
                continue
            try:
                yield Check(name, "ok", check(radio))
            except RadioError as error:
                yield Check(name, "failed", f"{error}; {advice}")
                radio.reconnect()


def _ranges(radio: Pluto) -> str:
    sdr = radio.sdr("rx")
    for gain_db in radio.rx_gains_db:
        radio.set_rx_gain(gain_db)
    lowest, _, highest = sdr.read(RX_LO, "frequency_available").strip("[]").split()
    return (
        f"{int(lowest) / 1e6:g} to {int(highest) / 1e6:g} MHz, receive gain "
        "{:g} to {:g} dB, ".format(*radio.rx_gains_db)
        + f"{int(sdr.read(RX, 'sampling_frequency')) / 1e6:g} MS/s read back"
    )


def _loopback(radio: Pluto) -> str:
    sdr, samples = radio.sdr("tx"), modulate(_HEADER, _SYMBOLS)
    sdr.set("debug", "loopback", 1)
    try:
        sdr.push(samples, cyclic=True)
        sdr.destroy("rx")
        captured = sdr.pull(3 * len(samples))
    finally:
        sdr.destroy("tx")
        sdr.destroy("rx")
        sdr.set("debug", "loopback", 0)
    heard, fault = find(receiver(radio.settings), captured, _HEADER)
    if not heard or heard.snr_db < 40:
        raise RadioError(f"the frame came back {'distorted' if heard else fault}")
    return f"a frame came back at {heard.snr_db:.0f} dB SNR"


def _rate(radio: Pluto) -> str:
    radio.receive(_READ)
    radio.overflowed()
    began = time.perf_counter()
    for _ in range(_READS):
        radio.receive(_READ)
    rate_hz = _READ * _READS / (time.perf_counter() - began)
    found = f"{rate_hz / 1e6:.1f} MS/s"
    if radio.overflowed():
        raise RadioError(f"samples were dropped, at {found}")
    if radio.emulated:
        return "no overflow; an emulator does not run in real time"
    if rate_hz < 0.9 * radio.settings.sample_rate_hz:
        raise RadioError(f"only {found} arrive, of {radio.settings.sample_rate_hz / 1e6:g}")
    return f"{found} with no overflow"


def _frame(radio: Pluto) -> str:
    frame = Loop(radio, radio.settings)(_HEADER, _SYMBOLS)
    if not frame.heard or frame.heard.snr_db < _HEADER.snr_cdb / 100 - 3:
        raise RadioError(frame.fault or "the SNR stays below 12 dB")
    return (
        f"{frame.heard.snr_db:.1f} dB SNR at gains of {frame.tx_gain_db:g} and "
        f"{frame.rx_gain_db:g} dB, offset {frame.heard.offset_hz:+.0f} Hz"
    )


_CHECKS: dict[str, tuple[Callable[[Pluto], str], str]] = {
    "ranges": (_ranges, "update the firmware"),
    "digital loopback": (_loopback, "restart the Pluto, and update its firmware"),
    "sustained rate": (
        _rate,
        "use a USB port with no hub, or lower link.sample_rate_hz; only `semlink rx` needs it",
    ),
    "frame": (_frame, "check the cable and the attenuator"),
}
