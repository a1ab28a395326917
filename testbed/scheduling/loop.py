"""Sends frames over a link, each at the rate and power that a controller has just chosen."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semlink.phy.devices import checked_device
from semlink.phy.link import Link
from semlink.phy.radio.link import RadioLink
from semlink.scheduler.channels import from_db
from semlink.testbed.plan import Plan
from semlink.testbed.scheduling.settings import SchedulerSettings
from semlink.testbed.schemes import build_schemes

_LOWEST_SNR_DB = -50.0


class Controller(Protocol):
    """It is told nothing of a frame until it has chosen for it."""

    def choose(self) -> tuple[int, float]:
        """The place of k among the rates, and the power as the SNR that it gives without fading."""

    def hear(self, snr_db: float | None, accuracy: float) -> None:
        """Of the frame just sent. The SNR is None if it was lost."""


class Fixed(NamedTuple):
    row: int
    power_db: float

    def choose(self) -> tuple[int, float]:
        return self.row, self.power_db

    def hear(self, snr_db: float | None, accuracy: float) -> None:
        """Nothing changes."""


class Sent(NamedTuple):
    """A line of `frames.csv`."""

    policy: str
    frame: int
    k: int
    power_dbm: float
    snr_db: float
    """What that power gives without the slow fading."""
    fade_db: float
    measured_snr_db: float | None
    airtime_s: float
    energy_j: float
    images: int
    carried: int
    correct: int
    tx_gain_db: float | None
    fault: str


class Outcome(NamedTuple):
    sent: Sent
    truth: NDArray[np.int64]
    labels: NDArray[np.int64]
    fits: NDArray[np.bool_]
    carried: NDArray[np.bool_]


class Sender:
    """Goes round the images in order. Every controller meets the same images, fading and draws."""

    def __init__(self, plan: Plan, settings: SchedulerSettings) -> None:
        self._plan, self._settings = plan, settings
        self._scheme = build_schemes(plan.entries[0], checked_device(plan.experiment.device))[0]
        self._images = torch.from_numpy(plan.data.images[: settings.frames * settings.frame_images])
        self._coded: dict[int, tuple[Tensor, Tensor]] = {}
        self._code(plan.rates[0])  # whatever cannot be loaded fails now, before a radio is opened

    def send(
        self,
        name: str,
        controller: Controller,
        link: Link,
        fades_db: NDArray[np.float64],
        highest_db: float,
    ) -> Iterator[Outcome]:
        """`highest_db` is the most SNR that the link can be asked for."""
        plan, count = self._plan, self._settings.frame_images
        offset_db = self._settings.max_power_dbm - plan.experiment.sweep.snr_db[-1]
        for number, fade_db in enumerate(fades_db.tolist()):
            row, power_db = controller.choose()
            k, first = plan.rates[row], number * count
            images = np.arange(first, first + count) % len(self._images)
            symbols, fits = self._code(k)
            snr_db = min(max(power_db + fade_db, _LOWEST_SNR_DB), highest_db)
            with torch.no_grad():
                reception = link.transmit(symbols[images], snr_db, k=k, first_image=first)
                labels = self._scheme.decode(reception).labels.numpy()
            truth, carried = plan.data.labels[images], reception.delivered.numpy()
            correct, measured_db = int((labels == truth).sum()), None
            if carried.any():
                ratio = reception.signal_power.nansum() / reception.noise_power.nansum()
                measured_db = 10 * math.log10(ratio)
            controller.hear(measured_db, correct / count)
            frame = link.frames[0] if isinstance(link, RadioLink) else None
            sent = Sent(
                policy=name,
                frame=number,
                k=k,
                power_dbm=power_db + offset_db,
                snr_db=power_db,
                fade_db=fade_db,
                measured_snr_db=measured_db,
                airtime_s=reception.airtime_s,
                energy_j=from_db(power_db + offset_db - 30) * reception.airtime_s,
                images=count,
                carried=int(carried.sum()),
                correct=correct,
                tx_gain_db=frame.tx_gain_db if frame else None,
                fault=frame.fault if frame else "",
            )
            yield Outcome(sent, truth, labels, fits[images].numpy(), carried)

    @torch.no_grad()
    def _code(self, k: int) -> tuple[Tensor, Tensor]:
        if k not in self._coded:
            payload = k - self._plan.experiment.link.pilot_count(k)
            scheme, images = self._scheme, self._images
            self._coded[k] = scheme.encode(images, payload), scheme.fits(images, payload)
        return self._coded[k]
