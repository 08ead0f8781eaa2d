"""How counts depend on the score threshold, and the threshold at which they are unbiased (the fish paper)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from lightning_uwdet.analysis.bootstrap import Interval, draw_weights, percentile_interval
from lightning_uwdet.analysis.matching import HIT, IGNORED, ClassMatches
from lightning_uwdet.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Counts:
    """What is counted in a split, for one class or for several together.

    Attributes:
        true: The number of objects in each image.
        scores: Of every detection outside the ignored regions.
        images: The image of each detection.
        is_hit: Whether each matches an object of its class at IoU 0.5.
    """

    true: Array
    scores: Array
    images: Array
    is_hit: Array

    @classmethod
    def pool(cls, classes: Sequence[ClassMatches], image_count: int) -> Self:
        """Count these classes together."""
        outcomes = np.concatenate([entry.outcomes[0] for entry in classes])
        counted = outcomes != IGNORED
        return cls(
            np.bincount(np.concatenate([entry.object_images for entry in classes]), minlength=image_count),
            np.concatenate([entry.scores for entry in classes])[counted],
            np.concatenate([entry.images for entry in classes])[counted],
            outcomes[counted] == HIT,
        )

    def predicted(self, threshold: float) -> Array:
        """Return the number of detections in each image."""
        return np.bincount(self.images[self.scores >= threshold], minlength=len(self.true))


@dataclass(frozen=True)
class Estimate:
    """A figure and its uncertainty.

    Attributes:
        value: On the images as they are.
        interval: Its 95% bootstrap interval over images.
        two_sd: For a mean, the fish paper's k = 2 uncertainty: twice the standard deviation between images.
    """

    value: float
    interval: Interval
    two_sd: float | None = None


@dataclass(frozen=True)
class CountErrors:
    """One row of the fish paper's Table 5. An image's error is its predicted count minus its true count.

    Attributes:
        threshold: Detections with a lower score are not counted.
        objects: The true total.
        mae: The mean absolute error.
        mape: The mean absolute error as a share of the true count, over the images that have objects.
        bias: The mean error.
        r2: The share of the variance of the true counts that is explained; None if they are all alike.
        difference: The predicted total minus the true total, which is `false_alarms - misses`.
        false_alarms: Detections that match no object of their class at IoU 0.5.
        misses: Objects that no such detection matches.
    """

    threshold: float
    objects: int
    mae: Estimate
    mape: Estimate | None
    bias: Estimate
    r2: Estimate | None
    difference: Estimate
    false_alarms: int
    misses: int


@dataclass(frozen=True)
class Quadratic:
    """The least-squares parabola through the differences.

    Attributes:
        coefficients: The highest power first.
        r2: How well it fits; None if the differences are all alike.
        root: Where it falls through zero; None if that is outside the swept range, or the differences keep one sign.
    """

    coefficients: tuple[float, float, float]
    r2: float | None
    root: float | None


@dataclass(frozen=True)
class Sweep:
    """The errors at each threshold, and where the difference is zero.

    Attributes:
        rows: From the lowest threshold up.
        quadratic: The fish paper's estimate.
        crossing: The exact threshold at which the totals agree; None if that is outside the swept range.
    """

    rows: tuple[CountErrors, ...]
    quadratic: Quadratic
    crossing: float | None


@dataclass(frozen=True)
class Trial:
    """The errors on one split at the chosen threshold, for all classes together and by name."""

    images: int
    pooled: CountErrors
    per_class: dict[str, CountErrors]


@dataclass(frozen=True)
class Calibration:
    """What `calibrate` found.

    Attributes:
        threshold: The counting threshold; None if the swept range holds none.
        method: `exact` for the pooled crossing, `quadratic` for the pooled root.
        pooled: The sweep of all classes together, on the validation split.
        per_class: The same for each class.
        trials: By split. Only that of `test` is independent of the fit.
        notes: What the figures leave out, or why there is no threshold.
    """

    threshold: float | None
    method: str
    pooled: Sweep
    per_class: dict[str, Sweep]
    trials: dict[str, Trial]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return asdict(self)


def count_errors(counts: Counts, thresholds: Sequence[float]) -> list[CountErrors]:
    """Return the errors at each threshold."""
    true = counts.true.astype(np.float64)
    weights = draw_weights(len(true)).astype(np.float64)
    has_objects, everywhere = true > 0, np.ones(len(true), bool)
    variation = weights @ true**2 - (weights @ true) ** 2 / len(true)

    def mean(values: Array, among: Array = everywhere) -> Estimate:
        means = _ratio(weights @ (values * among), weights @ among)
        return _estimate(means, 2 * float(values[among].std(ddof=1)) if among.sum() > 1 else None)

    rows = []
    for threshold in thresholds:
        predicted, hits = counts.predicted(threshold), int(counts.is_hit[counts.scores >= threshold].sum())
        errors, objects = predicted - true, int(true.sum())
        rows.append(
            CountErrors(
                threshold,
                objects,
                mae=mean(np.abs(errors)),
                mape=mean(np.abs(errors) / np.maximum(true, 1), has_objects) if objects else None,
                bias=mean(errors),
                r2=_estimate(1 - _ratio(weights @ errors**2, variation)) if np.ptp(true) else None,
                difference=_estimate(weights @ errors),
                false_alarms=int(predicted.sum()) - hits,
                misses=objects - hits,
            )
        )
    return rows


def sweep(counts: Counts, thresholds: Sequence[float]) -> Sweep:
    """Sweep three thresholds or more, given in rising order."""
    rows = count_errors(counts, thresholds)
    quadratic = fit_quadratic(thresholds, [row.difference.value for row in rows])
    return Sweep(tuple(rows), quadratic, zero_crossing(counts, thresholds[0], thresholds[-1]))


def fit_quadratic(thresholds: Sequence[float], differences: Sequence[float]) -> Quadratic:
    """Fit the fish paper's Eq. 12 by unweighted least squares."""
    x, y = np.array(thresholds), np.array(differences, np.float64)
    coefficients = np.polyfit(x, y, 2)
    r2 = float(1 - ((np.polyval(coefficients, x) - y) ** 2).sum() / (len(y) * y.var())) if y.var() else None
    real = [float(root.real) for root in np.roots(coefficients) if not root.imag and x[0] <= root.real <= x[-1]]
    falling = [root for root in real if np.polyval(np.polyder(coefficients), root) < 0]
    # A parabola can dip through zero where the counts themselves never do.
    root = falling[0] if falling and y.min() < 0 < y.max() else None
    return Quadratic(tuple(coefficients.tolist()), r2, root)


def zero_crossing(counts: Counts, low: float, high: float) -> float | None:
    """Return a threshold in `[low, high]` at which the totals agree, as far from the nearest scores as it can be."""
    objects = int(counts.true.sum())
    if not 0 < objects <= len(counts.scores):
        return None
    ranked = np.append(np.sort(counts.scores)[::-1], 0)
    last_kept, first_dropped = ranked[objects - 1 : objects + 1].tolist()
    in_range = first_dropped < high and low <= last_kept
    return min(max((first_dropped + last_kept) / 2, low), high) if in_range else None


def _ratio(numerators: Array, denominators: Array) -> Array:
    return numerators / np.where(denominators > 1e-9, denominators, np.nan)


def _estimate(values: Array, two_sd: float | None = None) -> Estimate:
    return Estimate(float(values[0]), percentile_interval(values[1:]), two_sd)
