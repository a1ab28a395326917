"""Settings of links. Nothing heavy is imported here, so that mistakes are reported at once."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, Strict, model_validator

from semlink.phy.errors import InputError

MAX_K = 100_000

Integer = Annotated[int, Strict()]
Number = Annotated[float, Strict()]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[Number, Field(gt=0)]
Probability = Annotated[Number, Field(ge=0, le=1)]
Seed = Annotated[Integer, Field(ge=0, lt=2**63)]
ChannelUses = Annotated[Integer, Field(ge=1, le=MAX_K)]
SnrDb = Annotated[Number, Field(ge=-50, le=100)]

Channel = Literal[
    "awgn", "rayleigh", "rayleigh-fast", "rician", "tdl-a", "tdl-b", "tdl-c", "tdl-d", "tdl-e"
]
_TDL_KEYS = ("delay_spread_s", "speed_m_s", "subcarriers", "subcarrier_spacing_hz")


class Settings(BaseModel):
    """A frozen table of settings that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FadingSettings(Settings):
    """The fading that a link draws for itself, and what the receiver knows of it."""

    kind: str
    channel: Channel = "rayleigh"
    csi: Literal["perfect", "pilot", "none"] = "perfect"
    pilots: Annotated[Count, Field(le=1024)] | None = None
    k_factor_db: Annotated[Number, Field(ge=-50, le=50)] = 10.0
    delay_spread_s: Annotated[Number, Field(ge=0, le=1e-4)] = 300e-9
    speed_m_s: Annotated[Number, Field(ge=0, le=150)] = 0.0
    frequency_hz: Annotated[Positive, Field(le=100e9)] = 3.5e9
    subcarriers: Annotated[Count, Field(le=4096)] = 72
    subcarrier_spacing_hz: Annotated[Number, Field(ge=1e3, le=1e6)] = 30e3

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.channel == "rayleigh-fast" and self.csi == "pilot":
            raise ValueError(
                'pilots say nothing about "rayleigh-fast", whose gain is new for each symbol; '
                'use csi = "perfect", or a TDL channel'
            )
        for key, applies in self._used().items():
            if not applies and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f'{key} has no effect with channel = "{self.channel}" and csi = "{self.csi}"'
                )
        return self

    def _used(self) -> dict[str, bool]:
        """Whether each key that serves only some channels serves this one."""
        flags = {"pilots": self.csi == "pilot", "k_factor_db": self.channel == "rician"}
        return dict.fromkeys(_TDL_KEYS, self.is_ofdm) | flags

    def fading(self) -> dict[str, Any]:
        """The keys that decide the draws and the pilots, whatever the kind of link."""
        used = FadingSettings._used(self) | {"channel": True, "frequency_hz": self.speed_m_s > 0}
        keys = self.model_dump(include={key for key, applies in used.items() if applies})
        return keys | {"piloted": self.csi == "pilot"}

    @property
    def is_ofdm(self) -> bool:
        return self.channel.startswith("tdl")

    @property
    def ofdm_symbol_s(self) -> float:
        """An OFDM symbol's duration with 5G's normal cyclic prefix."""
        return 15 / 14 / self.subcarrier_spacing_hz

    def pilot_count(self, k: int) -> int:
        """How many of an image's k channel uses are pilots: by default √k, rounded."""
        if self.csi != "pilot":
            return 0
        count = self.pilots or round(math.sqrt(k))
        if count >= k:
            raise InputError(f"k = {k} leaves no symbol beside its {count} pilots; raise k")
        return count

    def channel_uses(self, symbols: int) -> int:
        """The lowest k that leaves this many symbols beside its pilots."""
        if self.csi != "pilot":
            return symbols
        return symbols + (self.pilots or math.ceil(math.sqrt(symbols)))


class SimulatedSettings(FadingSettings):
    """A simulated link: the `[link]` table with `kind = "simulated"`."""

    kind: Literal["simulated"] = "simulated"
    symbol_rate_hz: Positive = 1e6

    def _used(self) -> dict[str, bool]:
        return super()._used() | {"frequency_hz": self.is_ofdm, "symbol_rate_hz": not self.is_ofdm}


class TraceSettings(FadingSettings):
    """A channel measured in a capture. Fading keys that are not given are the capture's own."""

    kind: Literal["trace"] = "trace"
    capture: str
    sha256: str | None = None
    """Stands for the capture's frames. It is filled in; if given, it must match."""


def simulated_by_default(table: Any) -> Any:
    """For a `[link]` table that names no kind."""
    return {"kind": "simulated", **table} if isinstance(table, dict) else table
