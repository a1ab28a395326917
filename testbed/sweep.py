"""Sends a batch of images through every scheme at every point."""

from collections.abc import Callable

import numpy as np
import torch

from semlink.phy.link import Link, equalise
from semlink.phy.simulated import SimulatedLink
from semlink.semantic.scgir.scheme import ScGir
from semlink.semantic.scheme import Scheme
from semlink.semantic.settings import BpgSettings
from semlink.testbed.plan import Entry, Plan
from semlink.testbed.results import Arrays

_SHOWN_IMAGES = 8
_PLOTTED_IMAGES = 64
_PLOTTED_SYMBOLS = 32


class Sweeper:
    """Every array that it returns has images on its first axis, so batches simply join up.

    The next axes are the variants of all schemes in order, then k, then SNR. The samples
    (`pictures`, `sent`, `equalised`) have only the first images and the shown points.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.link: Link = SimulatedLink(plan.experiment.link, plan.experiment.seed)
        self.schemes = [scheme for entry in plan.entries for scheme in _schemes(entry)]

    @torch.no_grad()
    def send(self, first: int, count: int, on_progress: Callable[[float], None]) -> Arrays:
        """The outcomes of images `first` to `first + count`; progress is a share from 0 to 1."""
        plan, snrs = self.plan, self.plan.experiment.sweep.snr_db
        images = torch.from_numpy(plan.data.images[first : first + count])
        out = self._blank(first, len(images))
        for rate, k in enumerate(plan.rates):
            payload = self.link.payload_symbols(k)
            for variant, scheme in enumerate(self.schemes):
                symbols = scheme.encode(images, payload)
                out["fits"][:, variant, rate] = scheme.fits(images, payload)
                for level, snr_db in enumerate(snrs):
                    reception = self.link.transmit(symbols, snr_db, k=k, first_image=first)
                    decoded = scheme.decode(reception)
                    point = slice(None), variant, rate, level
                    out["labels"][point] = decoded.labels
                    out["signal_power"][point] = reception.signal_power
                    out["noise_power"][point] = reception.noise_power
                    out["airtime_s"][point] = reception.airtime_s / len(images)
                    if decoded.pictures is not None:
                        error = (decoded.pictures.int() - images).square().flatten(1).sum(1)
                        out["squared_error"][point] = error / images[0].numel()
                    if k == plan.shown_k and snr_db in plan.shown_snr_db:
                        shown = slice(None), variant, plan.shown_snr_db.index(snr_db)
                        plotted = slice(len(out["sent"])), slice(_PLOTTED_SYMBOLS)
                        out["sent"][shown] = symbols[plotted]
                        out["equalised"][shown] = equalise(reception)[0][plotted]
                        if decoded.pictures is not None:
                            out["pictures"][shown] = decoded.pictures[: len(out["pictures"])]
                on_progress((rate + (variant + 1) / len(self.schemes)) / len(plan.rates))
        return out

    def _blank(self, first: int, count: int) -> Arrays:
        plan = self.plan
        points = count, len(self.schemes), len(plan.rates), len(plan.experiment.sweep.snr_db)
        shown = len(self.schemes), len(plan.shown_snr_db)
        pictures, plotted = np.clip([_SHOWN_IMAGES - first, _PLOTTED_IMAGES - first], 0, count)
        symbols = min(self.link.payload_symbols(plan.shown_k), _PLOTTED_SYMBOLS)
        measures = "signal_power", "noise_power", "airtime_s", "squared_error"
        return {
            "labels": np.empty(points, np.int32),
            "fits": np.empty(points[:3], bool),
            **{name: np.full(points, np.nan, np.float32) for name in measures},
            "pictures": np.zeros((pictures, *shown, *plan.data.images.shape[1:]), np.uint8),
            "sent": np.empty((plotted, *shown, symbols), np.complex64),
            "equalised": np.empty((plotted, *shown, symbols), np.complex64),
        }


def _schemes(entry: Entry) -> list[Scheme]:
    settings = entry.settings
    if not isinstance(settings, BpgSettings):
        return [ScGir(entry.model, getattr(torch, settings.precision))]
    from semlink.semantic.bpg.scheme import Bpg, PictureCoder

    coder = PictureCoder(entry.model, settings.send_header)
    return [Bpg(coder, pair, settings.decoder, settings.iterations) for pair in settings.candidates]
