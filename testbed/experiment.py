"""The experiment file. Nothing heavy is imported here, so that mistakes are reported at once."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from semlink.phy.devices import Device
from semlink.phy.errors import InputError
from semlink.phy.radio.settings import PlutoSettings, RadioSettings, SoftwareSettings
from semlink.phy.settings import (
    MAX_K,
    ChannelUses,
    Count,
    Seed,
    Settings,
    SimulatedSettings,
    SnrDb,
    TraceSettings,
    simulated_by_default,
)
from semlink.semantic.settings import SchemeSettings, fraction
from semlink.testbed.catalogue import BUNDLED
from semlink.testbed.datasets.settings import DataSettings
from semlink.testbed.scheduling.settings import SchedulerSettings
from semlink.testbed.settings_file import load

MAX_POINTS = 2000

Value = TypeVar("Value")


def _ratio(value: Any) -> str:
    if (ratio := fraction(value)) <= 0:
        raise ValueError("must be above 0")
    return str(ratio)


Axis = Annotated[
    tuple[Value, ...],
    Field(min_length=1, max_length=MAX_POINTS),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    AfterValidator(lambda values: tuple(sorted(set(values)))),
]


LinkSettings = Annotated[
    SimulatedSettings | SoftwareSettings | PlutoSettings | TraceSettings,
    Field(discriminator="kind"),
    BeforeValidator(simulated_by_default),
]


class Data(DataSettings):
    source: str = "fashion-mnist-sample"


class Sweep(Settings):
    snr_db: Axis[SnrDb]
    k: Axis[ChannelUses] | None = None
    ratio: Axis[Annotated[str, BeforeValidator(_ratio)]] | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.k is None) == (self.ratio is None):
            raise ValueError("give either k or ratio")
        if (points := len(self.snr_db) * len(self.k or self.ratio or ())) > MAX_POINTS:
            raise ValueError(f"{points} points are above the limit of {MAX_POINTS}")
        return self

    def rates(self, n: int) -> tuple[int, ...]:
        """Each k, for images of n values. A ratio is rounded down to a whole symbol."""
        rates = {ratio: math.floor(Fraction(ratio) * n) for ratio in self.ratio or ()}
        for ratio, k in rates.items():
            if not 1 <= k <= MAX_K:
                raise InputError(f"sweep.ratio = {ratio} gives k = {k}, outside 1 to {MAX_K}")
        return self.k or tuple(sorted(set(rates.values())))


class Experiment(Settings):
    name: Annotated[str, Field(min_length=1, max_length=100)] = "experiment"
    seed: Seed = 0
    batch_size: Count | None = None
    """Images sent at a time. It changes memory use and no result, so radios, whose frames it
    would change, ignore it."""
    device: Device = "cpu"
    data: Data = Data()
    link: LinkSettings = SimulatedSettings()
    sweep: Sweep
    scheme: Annotated[tuple[SchemeSettings, ...], Field(min_length=1, max_length=32)]
    scheduler: SchedulerSettings | None = None
    """With it, the sweep is what the scheduler may choose from."""

    @field_validator("scheme")
    @classmethod
    def _gpu_decoder(
        cls, schemes: tuple[SchemeSettings, ...], info: ValidationInfo
    ) -> tuple[SchemeSettings, ...]:
        """The layered decoder runs on CPUs only, so Sionna's is the default elsewhere."""
        return tuple(
            scheme.model_copy(update={"decoder": "sionna"})
            if info.data.get("device", "cpu") != "cpu"
            and "decoder" in type(scheme).model_fields.keys() - scheme.model_fields_set
            else scheme
            for scheme in schemes
        )

    @model_validator(mode="after")
    def _schedulable(self) -> Self:
        if self.scheduler:
            self.scheduler.check(self.link, self.scheme)
        return self

    @model_validator(mode="after")
    def _fits_headers(self) -> Self:
        exact = all(snr_db == round(snr_db, 2) for snr_db in self.sweep.snr_db)
        if isinstance(self.link, RadioSettings) and not exact:
            raise ValueError("sweep.snr_db: on a radio, an SNR has at most two decimal places")
        return self


Description = Experiment | Mapping[str, Any] | str | Path
"""An experiment, its file, or that file's tables as a dictionary."""


def load_experiment(file: Description | None = None, overrides: Sequence[str] = ()) -> Experiment:
    """Read an experiment, or the bundled one, with `a.b=c` overrides."""
    if isinstance(file, Experiment):
        if overrides:
            raise InputError("overrides apply to a file or to tables, not to an Experiment")
        return file
    if isinstance(file, Mapping):
        return load(Experiment, file, overrides)
    path = BUNDLED / "demo.toml" if file is None else Path(file)
    experiment = load(Experiment, path, overrides)
    if "name" in experiment.model_fields_set:
        return experiment
    return experiment.model_copy(update={"name": path.stem[:100]})
