"""Sends a batch of images through every scheme at every point."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from semlink.phy.devices import checked_device
from semlink.phy.link import Link, Reception, equalise
from semlink.phy.radio.frame import NOT_RECORDED
from semlink.phy.radio.link import RadioLink
from semlink.phy.radio.settings import RadioSettings
from semlink.semantic.scheme import Scheme
from semlink.testbed import frames
from semlink.testbed.plan import Plan
from semlink.testbed.readers import Dataset
from semlink.testbed.results import Arrays, Fate
from semlink.testbed.schemes import build_schemes
from semlink.testbed.segmentation.tally import add_tally, blank_tally

_SHOWN_IMAGES = 8
_PLOTTED_IMAGES = 64
_PLOTTED_SYMBOLS = 32


class Sweeper:
    """Its arrays have images, or frames, on their first axis, so batches simply join up.

    The next axes are the variants of all schemes in order, then k, then SNR. The samples
    (`pictures`, `sent`, `equalised`) have only the first images and the shown points.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, device = plan, checked_device(plan.experiment.device)
        self.schemes = [scheme for entry in plan.entries for scheme in build_schemes(entry, device)]
        self.on_too_large: Callable[[int, int, list[int]], None] = lambda variant, k, images: None
        """Called before they are sent, with the images that a variant cannot fit in k."""
        if len(plan.data.images):  # whatever cannot be loaded fails now, before any work
            for scheme in self.schemes:
                self._encode(scheme, self._images(range(1)), plan.rates[0])

    def blank(self, batch: range) -> Arrays:
        """The outcomes of a batch of which nothing has been sent."""
        plan, first, count = self.plan, batch.start, len(batch)
        points = count, len(self.schemes), len(plan.rates), len(plan.experiment.sweep.snr_db)
        shown = len(self.schemes), len(plan.shown_snr_db)
        pictures, plotted = np.clip([_SHOWN_IMAGES - first, _PLOTTED_IMAGES - first], 0, count)
        symbols = plotted, *shown, min(self._payload(plan.shown_k), _PLOTTED_SYMBOLS)
        measures = "signal_power", "noise_power", "airtime_s", "squared_error"
        return {
            "fates": np.full(points, Fate.PENDING, np.int8),
            "labels": np.zeros(points, np.int32),
            "fits": np.ones(points[:3], bool),
            **{name: np.full(points, np.nan, np.float32) for name in measures},
            "pictures": np.zeros((pictures, *shown, *plan.data.images.shape[1:]), np.uint8),
            **{name: np.full(symbols, np.nan, np.complex64) for name in ("sent", "equalised")},
            "frames": frames.log([]),
            **blank_tally(plan.data, points),
        }

    @torch.no_grad()
    def fill(self, link: Link, batch: range, data: Dataset, out: Arrays) -> Iterator[float]:
        """Send what is pending in `out`, and give the share that is done after each point.

        `data` holds the batch's rows.
        """
        plan, images = self.plan, torch.from_numpy(data.images)
        snrs, points = plan.experiment.sweep.snr_db, out["fates"][0]
        for rate, variant in product(range(len(plan.rates)), range(len(self.schemes))):
            k, scheme = plan.rates[rate], self.schemes[variant]
            levels = np.flatnonzero(points[variant, rate] == Fate.PENDING).tolist()
            symbols = None
            if levels and len(images):
                symbols = self._encode(scheme, images, k)
                out["fits"][:, variant, rate] = fits = scheme.fits(images, self._payload(k)).numpy()
                if not fits.all():
                    self.on_too_large(variant, k, (batch.start + np.flatnonzero(~fits)).tolist())
            for level in levels:
                if symbols is None:
                    assert isinstance(link, RadioLink)
                    reception = link.receive(len(batch), snrs[level], k, batch.start, variant)
                else:
                    reception = link.transmit(
                        symbols, snrs[level], k=k, first_image=batch.start, scheme=variant
                    )
                self._decode(out, (variant, rate, level), data, symbols, reception)
                self._settle(out, (variant, rate, level), link, batch, reception)
                yield float((points != Fate.PENDING).mean())

    @torch.no_grad()
    def send(self, link: Link, batch: range) -> Iterator[None]:
        """The sending half of `fill`, in the same order."""
        for k, (variant, scheme) in product(self.plan.rates, enumerate(self.schemes)):
            symbols = self._encode(scheme, self._images(batch), k)
            for snr_db in self.plan.experiment.sweep.snr_db:
                link.transmit(symbols, snr_db, k=k, first_image=batch.start, scheme=variant)
                yield

    def _encode(self, scheme: Scheme, images: Tensor, k: int) -> Tensor:
        symbols = scheme.encode(images, self._payload(k))
        return symbols.cpu() if isinstance(self.plan.experiment.link, RadioSettings) else symbols

    def _images(self, batch: range) -> Tensor:
        return torch.from_numpy(self.plan.data.rows(batch).images)

    def _payload(self, k: int) -> int:
        return k - self.plan.experiment.link.pilot_count(k)

    def _decode(
        self,
        out: Arrays,
        point: tuple[int, int, int],
        data: Dataset,
        symbols: Tensor | None,
        reception: Reception,
    ) -> None:
        plan, (variant, rate, level) = self.plan, point
        decoded, images = self.schemes[variant].decode(reception), torch.from_numpy(data.images)
        out["labels"][:, *point] = decoded.labels
        out["signal_power"][:, *point] = reception.signal_power.cpu()
        out["noise_power"][:, *point] = reception.noise_power.cpu()
        out["airtime_s"][:, *point] = reception.airtime_s / len(decoded.labels)
        if decoded.pictures is not None and len(images):
            error = (decoded.pictures.int() - images).square().flatten(1).sum(1)
            out["squared_error"][:, *point] = error / images[0].numel()
        if decoded.masks is not None and data.masks is not None:
            add_tally(out, point, data.masks, decoded.masks.numpy())
        snr_db = plan.experiment.sweep.snr_db[level]
        if plan.rates[rate] == plan.shown_k and snr_db in plan.shown_snr_db and len(out["sent"]):
            shown = slice(None), variant, plan.shown_snr_db.index(snr_db)
            plotted = slice(len(out["sent"])), slice(_PLOTTED_SYMBOLS)
            equalised = equalise(reception)[0].masked_fill(~reception.delivered[:, None], torch.nan)
            out["equalised"][shown] = equalised[plotted].cpu()
            if symbols is not None:
                out["sent"][shown] = symbols[plotted].cpu()
            if decoded.pictures is not None:
                out["pictures"][shown] = decoded.pictures[: len(out["pictures"])]
            if decoded.masks is not None:
                out["pictures"][shown] = decoded.masks[: len(out["pictures"]), None]

    def _settle(
        self,
        out: Arrays,
        point: tuple[int, int, int],
        link: Link,
        batch: range,
        reception: Reception,
    ) -> None:
        """Mark a point as done."""
        fates = np.where(reception.delivered.cpu(), Fate.CARRIED, Fate.FRAME_LOST)
        if isinstance(link, RadioLink):
            for header in (frame.header for frame in link.frames if frame.fault == NOT_RECORDED):
                rows = range(len(batch))[header.first_image - batch.start :][: header.images]
                fates[rows] = Fate.NOT_RECORDED
            out["frames"] = np.concatenate([out["frames"], frames.log(link.frames)])
        out["fates"][:, *point] = fates
