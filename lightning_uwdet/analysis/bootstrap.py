"""How much AP would change with another draw of images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from lightning_uwdet.analysis.curves import area_under, interpolate
from lightning_uwdet.analysis.matching import FALSE_ALARM, HIT, IGNORED, ClassMatches, Rule
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.parallel import usable_cores

Interval = tuple[float, float]

_CELLS_AT_ONCE = 200_000  # keeps the working arrays in the processor's cache


@dataclass(frozen=True)
class Intervals:
    """95% intervals from resampling the images. They say nothing of variation between training runs.

    Attributes:
        map: For mAP50-95.
        map50: For mAP50.
        per_class: For each class's AP50-95; None where it has no objects.
        resamples: How many were drawn.
    """

    map: Interval
    map50: Interval
    per_class: tuple[Interval | None, ...]
    resamples: int


def draw_weights(image_count: int) -> Array:
    """Return how often each image occurs: once each in row 0, and then in each resample. The draw never changes."""
    # A large split's interval is narrow, so its ends need fewer resamples to be right to the third decimal.
    resamples = int(np.clip(1_000_000 // image_count, 200, 1000))
    random = np.random.default_rng(0)
    weights = np.ones((1 + resamples, image_count), np.int32)
    for row in weights[1:]:
        row[:] = np.bincount(random.integers(image_count, size=image_count), minlength=image_count)
    return weights


def bootstrap_intervals(matches: Sequence[ClassMatches], image_count: int, rule: Rule) -> Intervals:
    """Resample the images of a split that has at least one object."""
    weights = draw_weights(image_count)
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        ap = np.stack(list(pool.map(partial(weighted_ap, weights=weights, rule=rule), matches)))
    drawn = ap[:, ~np.isnan(ap[..., 0]).all(axis=0)]  # a resample may hold no object at all
    overall = np.nanmean(drawn, axis=0)
    per_class = tuple(None if np.isnan(values[0, 0]) else _centred_interval(values.mean(axis=1)) for values in ap)
    return Intervals(
        _centred_interval(overall.mean(axis=1)), _centred_interval(overall[:, 0]), per_class, len(weights) - 1
    )


def _centred_interval(ap: Array) -> Interval:
    """Repeated images make a jagged curve whose envelope lies too high, so the resamples are moved back to `ap[0]`."""
    return percentile_interval(np.clip(ap[1:] - np.nanmean(ap[1:]) + ap[0], 0, 1))


def weighted_ap(matches: ClassMatches, weights: Array, rule: Rule) -> Array:
    """Return `(resamples, IoU thresholds)` APs with each image counted `weights` times; NaN where no object is left."""
    from scipy.sparse import csr_array

    objects = weights[:, matches.object_images].sum(axis=1)
    judged = (matches.outcomes != IGNORED).any(axis=0)
    outcomes, images = matches.outcomes[:, judged], matches.images[judged]
    # Most detections are false alarms at every threshold. Each run of them is summed into the detection that ends it.
    notable = (outcomes != FALSE_ALARM).any(axis=0)
    runs = np.cumsum(notable) - notable
    run_images = csr_array((np.ones(len(runs), np.int32), (runs, images)), (notable.sum() + 1, weights.shape[1]))
    run_weights = (run_images @ weights.T).T
    outcomes, images = outcomes[:, notable], images[notable]

    ap = np.empty((len(weights), len(outcomes)))
    step = max(_CELLS_AT_ONCE // run_weights.shape[1], 1)
    for start in range(0, len(weights), step):
        rows = slice(start, start + step)
        places, own = run_weights[rows].cumsum(axis=1, dtype=np.int32), weights[rows].take(images, axis=1)
        for column, outcome in enumerate(outcomes):
            counted = places
            if (outcome == IGNORED).any():
                counted = places - np.pad(own * (outcome == IGNORED), ((0, 0), (0, 1))).cumsum(axis=1)
            hits = np.flatnonzero(outcome == HIT)
            found = own.take(hits, axis=1).cumsum(axis=1, dtype=np.int32)
            curves = interpolate(found, counted.take(hits, axis=1), counted[:, -1], objects[rows], rule)
            ap[rows, column] = area_under(curves, rule)
    return np.where(objects[:, None] > 0, ap, np.nan)


def percentile_interval(values: Array) -> Interval:
    """Return the middle 95% of the values that are not NaN."""
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return low, high
