"""The `[link]` tables of radios. Nothing heavy is imported here."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from semlink.phy.settings import Channel, FadingSettings, Number, Probability, Settings

MIN_TX_GAIN_DB = -89.75
TX_GAIN_STEP_DB = 0.25
# A Pluto gives about +8 dBm at full scale and 0 dB, and its receiver is damaged above +2.5 dBm.
SAFE_TX_GAIN_DB = -10.0
QUIET_HZ = 1e9
"""Where a radio is tuned for the checks that send nothing."""
_MAX_OFFSET = 0.08  # of the sample rate: what the band's empty edges leave room for

TxGain = Annotated[Number, Field(ge=MIN_TX_GAIN_DB, le=0)]
Frequency = Annotated[Number, Field(ge=70e6, le=6e9)]
Ppm = Annotated[Number, Field(ge=-100, le=100)]
Decibels = Annotated[Number, Field(ge=-200, le=0)]


def _uri(value: str) -> str:
    """libiio searches for radios when it is given no address, and that must never happen."""
    if not re.fullmatch(r"ip:[\w\[][\w.:%\[\]-]*|usb:\d+\.\d+(\.\d+)?", value, re.ASCII):
        raise ValueError('must name one radio, as "ip:HOST" or "usb:BUS.ADDRESS.INTERFACE"')
    return value


Uri = Annotated[str, AfterValidator(_uri)]


class Impairments(Settings):
    """The software radio's faults. The defaults are chosen to be like a cabled pair of Plutos."""

    tx_ppm: Ppm = 25.0
    rx_ppm: Ppm = -25.0
    path_loss_db: Annotated[Number, Field(ge=0, le=200)] = 40.0
    delay_samples: Annotated[Number, Field(ge=0, le=10_000)] = 37.3
    echoes: Annotated[
        tuple[tuple[Annotated[Number, Field(gt=0, le=64)], Decibels], ...], Field(max_length=32)
    ] = ((1.4, -20.0), (3.7, -26.0))
    """Each one's delay in samples and gain in decibels."""
    phase_noise_deg: Annotated[Number, Field(ge=0, le=30)] = 0.4
    """The rms of both synthesisers together."""
    linewidth_hz: Annotated[Number, Field(ge=0, le=1000)] = 0.05
    """Of the slow wander between the two oscillators."""
    image_db: Annotated[Decibels, Field(le=-10)] = -46.0
    """The mirror image that IQ imbalance makes, at each end."""
    leakage_db: Decibels = -55.0
    """The transmitter's carrier, against its full scale."""
    dc_db: Decibels = -40.0
    """The receiver's DC offset, against its full scale."""
    drop_probability: Probability = 0.0
    """That a read misses some samples."""


class RadioSettings(FadingSettings):
    """What all radio links share. Fading, if any, is applied digitally before sending."""

    channel: Channel = "awgn"
    sample_rate_hz: Annotated[Number, Field(ge=521e3, le=20e6)] = 4e6
    max_offset_ppm: Annotated[Number, Field(ge=0, le=400)] = 55.0
    tx_gain_db: TxGain = -50.0
    """Where the search for each SNR starts; for `semlink tx`, the gain of the highest SNR."""
    max_tx_gain_db: TxGain = SAFE_TX_GAIN_DB
    record: StrictBool = False

    @model_validator(mode="after")
    def _workable(self) -> Self:
        if self.tx_gain_db > self.max_tx_gain_db:
            raise ValueError(
                f"tx_gain_db = {self.tx_gain_db:g} is above max_tx_gain_db = "
                f"{self.max_tx_gain_db:g}; above {SAFE_TX_GAIN_DB:g}, a cable without an "
                "attenuator can damage the receiver"
            )
        needed_hz = 1e-6 * self.max_offset_ppm * self.frequency_hz / _MAX_OFFSET
        if self.sample_rate_hz < needed_hz:
            raise ValueError(
                f"sample_rate_hz must be at least {needed_hz:.4g} for an offset of "
                f"{self.max_offset_ppm:g} ppm at this frequency; raise it or lower max_offset_ppm"
            )
        return self


class SoftwareSettings(RadioSettings):
    """`kind = "software"`: an emulated pair of radios, in this process."""

    kind: Literal["software"] = "software"
    frequency_hz: Frequency = 2.44e9
    impairments: Impairments = Impairments()


class PlutoSettings(RadioSettings):
    """`kind = "pluto"`. There is no default radio and no default frequency."""

    kind: Literal["pluto"] = "pluto"
    frequency_hz: Frequency
    uri: Uri | None = None
    tx_uri: Uri | None = None
    rx_uri: Uri | None = None
    calibrate_tx: StrictBool = False
    """Run the transmitter's IQ calibration, which sends at full power whatever the gain."""
    timeout_s: Annotated[Number, Field(ge=0.1, le=600)] = 5.0

    @model_validator(mode="after")
    def _named(self) -> Self:
        if bool(self.uri) == bool(self.tx_uri or self.rx_uri):
            raise ValueError("give uri for one radio, or tx_uri and rx_uri for two")
        return self
