"""One or two ADALM-Plutos as a `Radio`."""

from contextlib import ExitStack, suppress
from typing import Literal

from semlink.phy.errors import InputError, RadioError
from semlink.phy.radio import libiio, shutdown
from semlink.phy.radio.device import Samples, rx_gain_range
from semlink.phy.radio.sdr import RX, RX_LO, TX, TX_LO, Sdr
from semlink.phy.radio.settings import TX_GAIN_STEP_DB, PlutoSettings

_LO_STEP_HZ = 5
_TRACKING = ("rf_dc_offset_tracking_en", "bb_dc_offset_tracking_en", "quadrature_tracking_en")


class Pluto:
    """Opens the transmitter, the receiver or both. Nothing is sent until it is asked for, and the
    transmitter's oscillator stays off until then. A failure to open raises `InputError`."""

    def __init__(self, settings: PlutoSettings, ends: Literal["tx", "rx", "both"] = "both") -> None:
        if ends != "rx" and not shutdown.is_protected():
            raise InputError(
                "open a transmitter on the main thread, so that SIGTERM can silence it"
            )
        self.settings = settings
        self.rx_gains_db = rx_gain_range(settings.frequency_hz)
        self._uris: dict[str, str] = {}
        for end in ("tx", "rx") if ends == "both" else (ends,):
            if not (uri := settings.uri or getattr(settings, f"{end}_uri")):
                raise InputError(f"link.{end}_uri is missing")
            self._uris[end] = uri
        self._sdrs: dict[str, Sdr] = {}
        self._calibrations: dict[str, str] = {}
        """Of each radio that has been reached, its `calib_mode` as it was found."""
        self._gains: dict[str, float] = {}
        self._closed = False
        shutdown.register(self.close)
        try:
            self.reconnect()
            self.emulated = any(sdr.emulated for sdr in self._sdrs.values())
            self._description = self._read_back()
        except BaseException as error:
            self.close()
            if isinstance(error, RadioError):
                raise InputError(str(error)) from None
            raise

    def describe(self) -> dict[str, str]:
        return self._description

    def set_tx_gain(self, gain_db: float) -> None:
        if not gain_db <= self.settings.max_tx_gain_db:
            raise InputError(f"a transmit gain of {gain_db:g} dB is above link.max_tx_gain_db")
        if "tx" not in self._gains:
            self._power_up()
        if self._gains.get("tx") != gain_db:
            stepped = gain_db // TX_GAIN_STEP_DB * TX_GAIN_STEP_DB
            self.sdr("tx").set(TX, "hardwaregain", stepped)
            self._gains["tx"] = gain_db

    def set_rx_gain(self, gain_db: float) -> None:
        if self._gains.get("rx") != gain_db:
            self.sdr("rx").destroy("rx")  # its buffers were filled at the old gain
            self.sdr("rx").set(RX, "hardwaregain", float(gain_db))
            self._gains["rx"] = gain_db

    def repeat(self, samples: Samples) -> None:
        self.sdr("tx").push(samples, cyclic=True)

    def send(self, samples: Samples) -> None:
        self.sdr("tx").push(samples, cyclic=False)

    def stop(self) -> None:
        self.sdr("tx").destroy("tx")

    def receive(self, count: int, fresh: bool = False) -> Samples:
        sdr = self.sdr("rx")
        if not fresh:
            return sdr.pull(count)
        sdr.destroy("rx")
        try:
            return sdr.pull(count)
        finally:
            sdr.destroy("rx")

    def overflowed(self) -> bool:
        return self.sdr("rx").overflowed()

    def reconnect(self) -> None:
        self._gains.clear()
        for uri in dict.fromkeys(self._uris.values()):
            sdr = self._connect(uri)
            self._calibrations.setdefault(uri, sdr.read("", "calib_mode").split()[0])
            sdr.wake()
            sdr.silence()  # a Pluto starts up with its oscillator on
            self._tune(sdr)

    def close(self) -> None:
        if self._closed:
            return
        with ExitStack() as stack:
            stack.callback(shutdown.unregister, self.close)
            stack.enter_context(shutdown.undisturbed())
            left = [uri for uri in self._calibrations if not self._make_safe(uri)]
            while self._sdrs:
                self._sdrs.popitem()[1].close()
            self._closed = True
            if left:  # in here, so that a Ctrl-C that was held back cannot hide it
                raise RadioError(f"{left[0]} cannot be reached and may be transmitting; unplug it")

    def sdr(self, end: str) -> Sdr:
        """The connection to the radio at this end, "tx" or "rx"."""
        if self._uris.get(end) not in self._sdrs:
            raise RadioError(f"the {end} radio is not open")
        return self._sdrs[self._uris[end]]

    def _connect(self, uri: str) -> Sdr:
        if uri in self._sdrs:
            self._sdrs.pop(uri).close()
        # The device gets half the time-out, and the longest capture has to fit in that.
        timeout_s = self.settings.timeout_s + 2 * 300_000 / self.settings.sample_rate_hz
        self._sdrs[uri] = Sdr(uri, timeout_s)
        return self._sdrs[uri]

    def _tune(self, sdr: Sdr) -> None:
        rate_hz, frequency_hz = round(self.settings.sample_rate_hz), self.settings.frequency_hz
        # Otherwise tuning runs a calibration, which sends at full power whatever the gain.
        sdr.set("", "calib_mode", "manual_tx_quad")
        sdr.set("", "ensm_mode", "fdd")
        sdr.set("debug", "loopback", 0)  # 2 would send out whatever is received
        sdr.write("debug", "bist_prbs", 0)
        sdr.write("debug", "bist_tone", "0 0 0 0")
        sdr.set_sample_rate(rate_hz)
        for channel, oscillator in ((RX, RX_LO), (TX, TX_LO)):
            sdr.set(channel, "rf_bandwidth", rate_hz)
            try:
                sdr.set(oscillator, "frequency", round(frequency_hz), within=_LO_STEP_HZ)
            except RadioError as error:
                hint = "; a stock Pluto tunes from 325 to 3800 MHz"
                outside = not 325e6 <= frequency_hz <= 3800e6
                raise RadioError(f"{error}{hint * outside}", error.fault) from None
        sdr.set(RX_LO, "powerdown", 0)
        sdr.set(RX, "gain_control_mode", "manual")  # AGC would step within a frame
        for name in _TRACKING:
            sdr.set(RX, name, 1)

    def _power_up(self) -> None:
        sdr = self.sdr("tx")
        sdr.set(TX_LO, "powerdown", 0)
        sdr.set(TX_LO, "frequency", round(self.settings.frequency_hz), within=_LO_STEP_HZ)
        if self.settings.calibrate_tx:
            sdr.write("", "calib_mode", "tx_quad")

    def _make_safe(self, uri: str) -> bool:
        """Over the open connection or, failing that, a new one."""
        for fresh in (uri not in self._sdrs, True):
            with suppress(RadioError):
                sdr = self._connect(uri) if fresh else self._sdrs[uri]
                sdr.silence()
                with suppress(RadioError):
                    sdr.write("", "calib_mode", self._calibrations[uri])
                return True
        return False

    def _read_back(self) -> dict[str, str]:
        description = libiio.versions()
        for end, channel, oscillator in (("tx", TX, TX_LO), ("rx", RX, RX_LO)):
            if end in self._uris:
                sdr = self.sdr(end)
                values = sdr.identity | {
                    "frequency_hz": sdr.read(oscillator, "frequency"),
                    "sample_rate_hz": sdr.read(channel, "sampling_frequency"),
                    "bandwidth_hz": sdr.read(channel, "rf_bandwidth"),
                    "oscillator_hz": sdr.read("", "xo_correction"),
                }
                description |= {f"{end} {name}": value for name, value in values.items()}
        return description
