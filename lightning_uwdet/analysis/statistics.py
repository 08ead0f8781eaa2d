"""Means, intervals and paired tests over a few seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Summary:
    """A sample's mean and its uncertainty. One value has no uncertainty.

    Attributes:
        count: The number of values.
        mean: Their mean.
        sd: Their standard deviation, with `count - 1` degrees of freedom.
        interval: The 95% t interval of the mean.
        two_sd: The fish paper's k = 2 uncertainty read as the spread of single values.
        two_se: The same read as an uncertainty of the mean. With three values it covers about 82%, not 95%.
    """

    count: int
    mean: float
    sd: float | None = None
    interval: tuple[float, float] | None = None
    two_sd: float | None = None
    two_se: float | None = None


def summarize(values: Sequence[float], limits: tuple[float, float] = (-float("inf"), float("inf"))) -> Summary:
    """Summarize one value or more. The interval is clipped to `limits`."""
    from scipy.special import stdtrit

    count, mean = len(values), fmean(values)
    if count < 2:
        return Summary(count, mean)
    sd = stdev(values)
    margin = float(stdtrit(count - 1, 1 - SIGNIFICANCE / 2)) * sd / sqrt(count)
    interval = max(mean - margin, limits[0]), min(mean + margin, limits[1])
    return Summary(count, mean, sd, interval, 2 * sd, 2 * sd / sqrt(count))


def p_value(differences: Summary) -> float | None:
    """Return the two-sided p-value of a paired t-test, given the summary of the differences."""
    from scipy.special import stdtr

    if differences.sd is None:
        return None
    if differences.sd == 0:
        return float(differences.mean == 0)
    return float(2 * stdtr(differences.count - 1, -abs(differences.mean) * sqrt(differences.count) / differences.sd))


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """Adjust p-values by Holm's method, so that the chance of any false finding among them is kept.

    >>> holm({"a": 0.04, "b": 0.01, "c": 0.03})
    {'b': 0.03, 'c': 0.06, 'a': 0.06}
    """
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[name] = highest = max(highest, min((len(p_values) - rank) * p_values[name], 1.0))
    return adjusted
