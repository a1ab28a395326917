"""Turns every image's outcome into rows of results."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from semlink.testbed import frames
from semlink.testbed.metrics import f1_macro, mean_psnr_db, psnr_db, wilson_interval
from semlink.testbed.plan import Entry, Plan
from semlink.testbed.results import Arrays, Fate, Record, Row

_DIGITS = 6
_UNSCORED = -2


@dataclass(frozen=True)
class Scores:
    rows: list[Row]
    """For each scheme and point, its best variant."""
    pairs: list[Row]
    """Every variant of the schemes that have several."""
    predictions: Arrays
    samples: Arrays


def score(plan: Plan, record: Record, outcomes: Arrays, emulated: bool | None) -> Scores:
    """`outcomes` are `Sweeper`'s arrays, joined, and `emulated` is None where no radio took part.

    An image that a capture lacks for any of a scheme's variants is scored for none of them, and a
    point with no image left has no row.
    """
    logs = frames.by_point(outcomes["frames"])
    radio = emulated if emulated is None else "emulated" if emulated else "real"
    snrs = plan.experiment.sweep.snr_db
    rows: list[Row] = []
    pairs: list[Row] = []
    first = 0
    best = np.empty((len(plan.entries), len(plan.rates), len(snrs)), int)
    for number, entry in enumerate(plan.entries):
        for rate, level in product(range(len(plan.rates)), range(len(snrs))):
            own = dict(enumerate(entry.variants, first))
            fates = outcomes["fates"][:, list(own), rate, level]
            if not (kept := (fates != Fate.NOT_RECORDED).all(1)).all():
                outcomes["labels"][~kept, first : first + len(own), rate, level] = _UNSCORED
            tried = {}
            for variant, pair in own.items() if kept.any() else ():
                row = _row(plan, record, entry, outcomes, kept, (variant, rate, level), pair)
                measures = frames.measures(logs.get((variant, row.k, row.snr_db)))
                tried[variant] = row.model_copy(update={"radio": radio, **measures})
            merits = {n: (r.accuracy, -r.lost_too_large, r.delivered) for n, r in tried.items()}
            best[number, rate, level] = winner = max(merits, key=merits.__getitem__, default=first)
            rows += [tried[winner]] if tried else []
            pairs += tried.values() if len(own) > 1 else []
        first += len(entry.variants)

    rates, levels = np.indices(best.shape[1:])
    names = {"schemes": np.array([entry.label for entry in plan.entries])}
    predictions = names | {
        "k": np.array(plan.rates),
        "snr_db": np.array(snrs),
        "truth": plan.data.labels,
        "labels": outcomes["labels"][:, best, rates, levels],
    }
    rate, shown = plan.rates.index(plan.shown_k), [snrs.index(s) for s in plan.shown_snr_db]
    variants, count = best[:, rate, shown], len(outcomes["pictures"])
    samples = names | {
        "k": np.array(plan.shown_k),
        "snr_db": np.array(plan.shown_snr_db),
        "images": plan.data.images[:count],
        "truth": plan.data.labels[:count],
        "labels": predictions["labels"][:count, :, rate][:, :, shown],
        "fits": outcomes["fits"][:count, :, rate][:, variants],
        "fates": outcomes["fates"][:count, variants, rate, shown],
        "rebuilds": np.array([entry.rebuilds for entry in plan.entries]),
    }
    for name in ("pictures", "sent", "equalised"):
        samples[name] = outcomes[name][:, variants, np.arange(len(shown))]
    return Scores(rows, pairs, predictions, samples)


def _row(
    plan: Plan,
    record: Record,
    entry: Entry,
    outcomes: Arrays,
    kept: NDArray[np.bool_],
    point: tuple[int, int, int],
    pair: object,
) -> Row:
    def total(name: str) -> float:
        return float(np.nansum(outcomes[name][kept, *point], dtype=np.float64))

    link, source, truth = plan.experiment.link, record.schemes[entry.label], plan.data.labels[kept]
    k, labels = plan.rates[point[1]], outcomes["labels"][kept, *point]
    arrived, fits = labels >= 0, outcomes["fits"][kept, *point[:2]]
    carried = outcomes["fates"][kept, *point] == Fate.CARRIED
    ratio = total("signal_power") / total("noise_power") if carried.any() else None
    images, delivered, correct = len(truth), int(arrived.sum()), int((labels == truth).sum())
    low, high = wilson_interval(correct, images)
    errors = outcomes["squared_error"][kept, *point][arrived]
    compared, n = delivered and np.isfinite(errors[0]), math.prod(record.image_shape)
    guessed = (images - delivered) / len(
        entry.model.card.classes if entry.model else record.classes
    )
    return Row(
        scheme=entry.label,
        link=link.kind,
        channel=link.channel,
        csi=link.csi,
        k=k,
        pilots=link.pilot_count(k),
        ratio=round(k / n, _DIGITS),
        snr_db=plan.experiment.sweep.snr_db[point[2]],
        measured_snr_db=ratio and round(10 * math.log10(ratio), 2),
        images=images,
        delivered=delivered,
        lost_too_large=int((~arrived & ~fits).sum()),
        lost_in_channel=int((~arrived & fits & carried).sum()),
        lost_in_radio=int((fits & ~carried).sum()),
        accuracy=round(correct / images, _DIGITS),
        accuracy_low=round(low, _DIGITS),
        accuracy_high=round(high, _DIGITS),
        f1_macro=round(f1_macro(truth, labels), _DIGITS),
        accuracy_delivered=round(correct / delivered, _DIGITS) if delivered else None,
        accuracy_guessing=round((correct + guessed) / images, _DIGITS),
        psnr_db=round(psnr_db(errors), 2) if compared else None,
        psnr_mean_db=round(mean_psnr_db(errors, n), 2) if compared else None,
        airtime_s=float(f"{total('airtime_s'):.6g}"),
        model=source.model,
        coder=source.coder,
        teacher=source.teacher,
        pair=str(pair) if pair else None,
        decoder=source.decoder,
    )
