"""How the emulated Pluto's attributes take what is written to them."""

import errno

from semlink.phy.emulator.description import Key, start_values
from semlink.phy.radio.device import rx_gain_range
from semlink.phy.radio.sdr import OVERFLOW_BIT, PHY, RX, RX_LO, STATUS_REGISTER, TX, TX_CORE, TX_LO
from semlink.phy.radio.settings import MIN_TX_GAIN_DB, TX_GAIN_STEP_DB

_LO_STEP_HZ = 2.384
_UNFILTERED_RATE_HZ = 25e6 // 12
_CALIBRATION_MODES = ("auto", "manual", "manual_tx_quad")


class Chip:
    """A stock AD9363's ranges, steps and silent clamps. A refusal is an `OSError`."""

    def __init__(self) -> None:
        self.values = start_values()
        self.status = OVERFLOW_BIT
        """The receive core's status register. It overflows whenever it has no buffer to fill."""
        self.calibrations = 0
        """How often the transmitter has calibrated itself, which it does at full power."""

    def number(self, channel: str, name: str, device: str = PHY) -> float:
        return float(self.values[device, channel, name].split()[0])

    @property
    def silent(self) -> bool:
        """No oscillator, no test tone and the least gain."""
        tones = any(self.number(f"out altvoltage{n}", "scale", TX_CORE) for n in range(4))
        least = self.number(TX, "hardwaregain") == MIN_TX_GAIN_DB
        return least and self.number(TX_LO, "powerdown") == 1 and not tones

    def read(self, key: Key) -> str:
        if key not in self.values:
            raise OSError(errno.ENOENT, "no such attribute")
        if key[2] == "calib_mode" and self.values[key] == "manual_tx_quad":
            return "manual_tx_quad 26"
        return self.values[key]

    def write(self, key: Key, text: str) -> None:
        self.read(key)
        asleep = self.values[PHY, "", "ensm_mode"] == "sleep"
        if asleep and key[0] == PHY and key[1] != "debug" and key[2] != "ensm_mode":
            raise OSError(errno.EINVAL, "asleep")
        try:
            self.values[key] = self._taken(key, text)
        except (ValueError, OverflowError, IndexError):
            raise OSError(errno.EINVAL, "out of range") from None

    def _taken(self, key: Key, text: str) -> str:
        device, channel, name = key
        if name == "hardwaregain":
            return f"{self._gain(channel, float(text.split()[0])):.6f} dB"
        if name == "frequency" and device == PHY:
            frequency_hz = _within(int(text), 325e6, 3800e6)
            moved = channel == TX_LO and abs(frequency_hz - self.number(TX_LO, name)) > 100e6
            self._calibrate(moved, "auto")
            return str(round(frequency_hz // _LO_STEP_HZ * _LO_STEP_HZ))
        if name == "rf_bandwidth":
            self._calibrate(True, "auto", "manual")
            return str(min(max(int(text), 200_000), 20_000_000))
        if name == "sampling_frequency" and device == PHY:
            filtered = self.number("in out", "voltage_filter_fir_en")
            rate = str(
                _within(int(text), 520_833 if filtered else _UNFILTERED_RATE_HZ, 61.44e6) - 1
            )
            self._calibrate(True, "auto", "manual")
            self.values |= {other: rate for other in self.values if other[2] == name}
            return rate
        if name == "calib_mode" and text not in _CALIBRATION_MODES:
            self.calibrations += ["rf_dc_offs", "tx_quad"].index(text)
            return self.values[key]
        if name == "direct_reg_access":
            address, *value = (int(word, 0) for word in text.split())
            if address == STATUS_REGISTER and value:
                self.status &= ~value[0]
            return hex(self.status if address == STATUS_REGISTER else 0)
        if name == "filter_fir_config":
            return "FIR Rx: 128,4 Tx: 128,4"
        if name not in ("calib_mode", "ensm_mode", "gain_control_mode"):
            float(text.split()[0])
        return text

    def _gain(self, channel: str, gain_db: float) -> float:
        if channel == TX:
            return int(_within(gain_db, MIN_TX_GAIN_DB, 0) / TX_GAIN_STEP_DB) * TX_GAIN_STEP_DB
        if self.values[PHY, RX, "gain_control_mode"] != "manual":
            raise OSError(errno.EOPNOTSUPP, "under automatic gain control")
        lowest, highest = rx_gain_range(self.number(RX_LO, "frequency"))
        return int(_within(max(gain_db, lowest), lowest, highest))

    def _calibrate(self, needed: bool, *modes: str) -> None:
        self.calibrations += needed and self.values[PHY, "", "calib_mode"] in modes


def _within(value: float, lowest: float, highest: float) -> float:
    if not lowest <= value <= highest:
        raise ValueError
    return value
