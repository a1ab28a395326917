"""Settings of the system models and of training. Nothing heavy is imported here."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, model_validator

MAX_USERS = 10_000

TABLE_II = (
    *((16, 0.799), (32, 0.539), (64, 0.337), (96, 0.249), (128, 0.193), (192, 0.131)),
    *((256, 0.098), (312, 0.079), (341, 0.069), (384, 0.060), (576, 0.034), (768, 0.020)),
    *((1152, 0.017), (1536, 0.015)),
)
"""The paper's autoencoder on CIFAR-10: each latent dimension and its loss, which we read as σ²."""

Real = Annotated[float, Strict()]
Whole = Annotated[int, Strict(), Field(ge=1)]
Share = Annotated[Real, Field(gt=0, le=1)]
Users = Annotated[Whole, Field(le=MAX_USERS)]
Variance = Annotated[Real, Field(ge=0, le=1e6)]
Hertz = Annotated[Real, Field(ge=1, le=1e11)]
PowerDbm = Annotated[Real, Field(ge=-60, le=60)]


class Table(BaseModel):
    """Frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Fading(Table):
    """Fading that lasts from step to step, and how late and noisy its reports are."""

    rayleigh: Annotated[bool, Strict()] = True
    correlation: Annotated[Real, Field(ge=0, le=1)] = 0.0
    """Of the complex gain, between one step and the next."""
    shadowing_db: Annotated[Real, Field(ge=0, le=20)] = 8.0
    shadowing_correlation: Annotated[Real, Field(ge=0, le=1)] = 1.0
    report_delay: Annotated[int, Strict(), Field(ge=0, le=100)] = 0
    report_noise_db: Annotated[Real, Field(ge=0, le=20)] = 0.0

    @property
    def uncertain(self) -> bool:
        return bool(self.report_delay or self.report_noise_db)


class CellSettings(Table):
    """Users spread evenly over a square, with the base station at its centre."""

    users: Users = 10
    side_m: Annotated[Real, Field(ge=100, le=100_000)] = 1000.0
    noise_dbm_per_hz: Annotated[Real, Field(ge=-200, le=-100)] = -174.0
    max_power_dbm: PowerDbm = 10.0
    outage_factor: Annotated[Real, Field(ge=1, le=1000)] = 1.0
    """An outage is charged this many times the most energy that a user could spend."""
    fading: Fading = Fading()


class DrgoSettings(CellSettings):
    """The paper's model: Problem 18 (`inference`) or 17 (`training`), under a deadline."""

    kind: Literal["inference", "training"] = "inference"
    bandwidth_hz: Hertz = 1e6
    deadline_s: Annotated[Real, Field(ge=1e-6, le=1e3)] = 0.05
    source_bits: Annotated[Whole, Field(le=10**12)] = 24_528
    source_dimension: Annotated[Whole, Field(le=10**9)] = 3072
    compression: Annotated[
        tuple[tuple[Whole, Variance], ...], Field(min_length=1, max_length=64)
    ] = TABLE_II
    data_variance: Variance = 1e-4
    model_variance: Variance = 0.0
    bound: Literal["corrected", "printed"] = "corrected"
    # Problem 18
    max_gap: Share = 0.25
    boundary: Annotated[Real, Field(gt=0, le=1e3)] = 0.15
    confidence: Share = 0.9
    # Problem 17
    max_variance: Variance = 0.1
    max_learning_gap: Variance = 0.05
    smoothness: Annotated[Real, Field(gt=0, le=1e6)] = 25.0
    step_size: Share = 0.01

    @model_validator(mode="after")
    def _rows(self) -> Self:
        sizes = [size for size, _ in self.compression]
        if sizes != sorted(set(sizes)) or sizes[-1] > self.source_dimension:
            raise ValueError("compression's dimensions must rise, up to source_dimension at most")
        return self


class MeasuredSettings(CellSettings):
    """Task accuracy from a run's table, with users sharing a budget of channel uses."""

    kind: Literal["measured"] = "measured"
    table: str = "fashion-mnist"
    scheme: str | None = None
    """Which of the table's schemes, if it has several."""
    target_accuracy: Share = 0.88
    channel_uses: Annotated[Whole, Field(le=100_000)] = 256
    symbol_rate_hz: Hertz = 180e3


def _inference_by_default(table: Any) -> Any:
    return {"kind": "inference"} | table if isinstance(table, dict) else table


SystemSettings = Annotated[
    DrgoSettings | MeasuredSettings,
    Field(discriminator="kind"),
    BeforeValidator(_inference_by_default),
]


class Recipe(Table):
    """How DDPG-EI is trained."""

    updates: Annotated[Whole, Field(le=10**6)] = 8000
    users: Annotated[tuple[Users, ...], Field(min_length=1, max_length=16)] = (4, 10, 50, 200)
    """The counts that it meets."""
    budget_spread: Annotated[Real, Field(ge=1, le=100)] = 3.0
    """Each step's bandwidth, or channel uses, is the system's to within this factor."""
    power_spread_db: Annotated[Real, Field(ge=0, le=30)] = 10.0
    width: Annotated[Whole, Field(le=256)] = 64
    actor_rate: Share = 3e-3
    critic_rate: Share = 5e-3
    tau: Share = 0.02
    penalty: Annotated[Real, Field(gt=0, le=1e4)] = 30.0
    """Eq. 20's λ."""
