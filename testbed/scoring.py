"""Turns every image's outcome into rows of results."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from semlink.testbed.metrics import f1_macro, psnr_db, wilson_interval
from semlink.testbed.plan import Entry, Plan
from semlink.testbed.results import Arrays, Record, Row

_DIGITS = 6


@dataclass(frozen=True)
class Scores:
    rows: list[Row]
    """For each scheme and point, its best variant."""
    pairs: list[Row]
    """Every variant of the schemes that have several."""
    predictions: Arrays
    samples: Arrays


def score(plan: Plan, record: Record, outcomes: Arrays) -> Scores:
    """`outcomes` are the joined arrays of `Sweeper.send`."""
    snrs = plan.experiment.sweep.snr_db
    rows, pairs, first = [], [], 0
    best = np.empty((len(plan.entries), len(plan.rates), len(snrs)), int)
    for number, entry in enumerate(plan.entries):
        for rate, level in product(range(len(plan.rates)), range(len(snrs))):
            tried = [
                _row(plan, record, entry, outcomes, (first + variant, rate, level), pair)
                for variant, pair in enumerate(entry.variants)
            ]
            winner = max(tried, key=lambda row: (row.accuracy, -row.lost_too_large, row.delivered))
            best[number, rate, level] = first + tried.index(winner)
            rows.append(winner)
            pairs += tried if len(tried) > 1 else []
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
        "rebuilds": np.isfinite(outcomes["squared_error"][0, variants[:, 0], 0, 0]),
    }
    for name in ("pictures", "sent", "equalised"):
        samples[name] = outcomes[name][:, variants, np.arange(len(shown))]
    return Scores(rows, pairs, predictions, samples)


def _row(
    plan: Plan,
    record: Record,
    entry: Entry,
    outcomes: Arrays,
    point: tuple[int, int, int],
    pair: object,
) -> Row:
    def total(name: str) -> float:
        return float(outcomes[name][:, *point].sum(dtype=np.float64))

    link, source, truth = plan.experiment.link, record.schemes[entry.label], plan.data.labels
    k, labels = plan.rates[point[1]], outcomes["labels"][:, *point]
    arrived, fits = labels >= 0, outcomes["fits"][:, *point[:2]]
    images, delivered, correct = len(truth), int(arrived.sum()), int((labels == truth).sum())
    low, high = wilson_interval(correct, images)
    errors = outcomes["squared_error"][:, *point][arrived]
    guessed = (images - delivered) / len(entry.model.card.classes)
    return Row(
        scheme=entry.label,
        link=link.kind,
        channel=link.channel,
        csi=link.csi,
        k=k,
        pilots=link.pilot_count(k),
        ratio=round(k / math.prod(record.image_shape), _DIGITS),
        snr_db=plan.experiment.sweep.snr_db[point[2]],
        measured_snr_db=round(10 * math.log10(total("signal_power") / total("noise_power")), 2),
        images=images,
        delivered=delivered,
        lost_too_large=int((~arrived & ~fits).sum()),
        lost_in_channel=int((~arrived & fits).sum()),
        accuracy=round(correct / images, _DIGITS),
        accuracy_low=round(low, _DIGITS),
        accuracy_high=round(high, _DIGITS),
        f1_macro=round(f1_macro(truth, labels), _DIGITS),
        accuracy_delivered=round(correct / delivered, _DIGITS) if delivered else None,
        accuracy_guessing=round((correct + guessed) / images, _DIGITS),
        psnr_db=round(psnr_db(errors), 2) if delivered and np.isfinite(errors[0]) else None,
        airtime_s=float(f"{total('airtime_s'):.6g}"),
        model=source.model,
        coder=source.coder,
        teacher=source.teacher,
        pair=str(pair) if pair else None,
        decoder=source.decoder,
    )
