"""The `[scheduler]` table of an experiment. Nothing heavy is imported here."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, StrictBool

from semlink.phy.settings import Count, FadingSettings, Number, Probability, Settings
from semlink.scheduler.settings import Fading, PowerDbm, Share


class SchedulerSettings(Settings):
    table: str
    """Accuracy against k and SNR: a run's folder, its `results.csv`, or a bundled name."""
    scheme: str | None = None
    """Which of the table's schemes, if it has several."""
    target_accuracy: Share
    frames: Annotated[Count, Field(le=1_000_000)] = 1000
    frame_images: Annotated[Count, Field(le=4096)] = 128
    max_power_dbm: PowerDbm = 10.0
    """What the sweep's highest SNR stands for, which puts energy in joules."""
    rayleigh: StrictBool = True
    shadowing_db: Annotated[Number, Field(ge=0, le=20)] = 0.0
    correlation: Probability = 0.995
    """Of both, from one frame to the next."""
    apply_fading: StrictBool = True
    """If false, that fading is only expected: the link has its own."""
    learn: StrictBool = False
    compare: StrictBool = True
    updates: Annotated[Count, Field(le=1_000_000)] = 2000

    @property
    def fading(self) -> Fading:
        return Fading(
            rayleigh=self.rayleigh,
            correlation=self.correlation,
            shadowing_db=self.shadowing_db,
            shadowing_correlation=self.correlation,
            report_delay=1,
        )

    def check(self, link: FadingSettings, schemes: Sequence[object]) -> None:
        """Raises `ValueError` if the rest of the experiment cannot be scheduled."""
        if len(schemes) > 1 or len(getattr(schemes[0], "candidates", ())) > 1:
            raise ValueError("[scheduler] takes one [[scheme]] and, for bpg, one pair")
        if getattr(schemes[0], "kind", None) == "bpg-capacity":
            raise ValueError("[scheduler] cannot steer bpg-capacity, whose sender knows the fading")
        if getattr(link, "record", False):
            raise ValueError("[scheduler] cannot record, since a replay follows a fixed sweep")
