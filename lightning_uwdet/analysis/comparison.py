"""From the finished runs of a study to what may be concluded from them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from lightning_uwdet.analysis.ranking import Cost, Rank, overfitting_score, rank_models
from lightning_uwdet.analysis.statistics import SIGNIFICANCE, Summary, holm, p_value, summarize
from lightning_uwdet.core.arrays import Array

METRICS = {"map": "mAP50-95", "map50": "mAP50", "precision": "precision", "recall": "recall", "f1": "F1"}
UNSEEN_METRICS = {"unseen_map": "mAP50-95, unseen images", "unseen_map50": "mAP50, unseen images"}
DECIDING_METRIC = "map"
UNIT_RANGE = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class History:
    """A run's epochs. Validation values are NaN in epochs without validation."""

    epochs: Array
    phases: tuple[str, ...]
    train_loss: Array
    val_loss: Array
    val_map: Array


@dataclass(frozen=True, eq=False)
class RunResult:
    """One finished run.

    Attributes:
        folder: Relative to the study's folder.
        scores: By the keys of `METRICS`, and of `UNSEEN_METRICS` where the validation split leaks.
        class_ap: AP50-95 of each class that has objects.
        class_boxes: The number of objects in each of those classes.
        pretrained_share: The share of the parameters that started from pretrained values.
        history: Its losses and mAP.
    """

    folder: str
    scores: dict[str, float]
    class_ap: dict[str, float]
    class_boxes: dict[str, int]
    pretrained_share: float
    history: History


@dataclass(frozen=True)
class Difference:
    """A variant minus the baseline, over the seeds that both finished.

    Attributes:
        summary: Of the differences. Its interval is not corrected for the number of variants.
        p_value: Of the paired t-test; None for a single seed.
        p_holm: The same, corrected for the number of variants that are compared with the baseline.
    """

    summary: Summary
    p_value: float | None
    p_holm: float | None


@dataclass(frozen=True, eq=False)
class VariantResult:
    """A variant with at least one finished run. `summaries` and `differences` are by metric, `runs` by seed."""

    runs: dict[int, RunResult]
    summaries: dict[str, Summary]
    differences: dict[str, Difference]
    verdict: str
    cost: Cost
    rank: Rank

    @property
    def pretrained_share(self) -> float:
        """The share of the parameters that started from pretrained values."""
        return fmean(run.pretrained_share for run in self.runs.values())

    def class_summaries(self) -> dict[str, Summary]:
        """Return each class's AP50-95 over the seeds."""
        runs = list(self.runs.values())
        return {name: summarize([run.class_ap[name] for run in runs], UNIT_RANGE) for name in runs[0].class_ap}

    def to_dict(self) -> dict[str, Any]:
        """Return all but the histories as JSON values."""
        return {
            "verdict": self.verdict,
            "runs": [{"seed": seed, "folder": run.folder, **run.scores} for seed, run in self.runs.items()],
            "summaries": {metric: asdict(summary) for metric, summary in self.summaries.items()},
            "differences": {metric: asdict(difference) for metric, difference in self.differences.items()},
            "per_class": {name: asdict(summary) for name, summary in self.class_summaries().items()},
            "pretrained_share": self.pretrained_share,
            **asdict(self.cost),
            **asdict(self.rank),
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of a study.

    Attributes:
        baseline: The variant that the others are compared with.
        variants: By name, in the study's order.
        machine: What measured the latencies, and how.
        warnings: What a reader must know before trusting the figures, such as runs that failed.
    """

    baseline: str
    variants: dict[str, VariantResult]
    machine: str
    warnings: tuple[str, ...] = ()


def compare_variants(
    runs: Mapping[str, dict[int, RunResult]], baseline: str, costs: Mapping[str, Cost]
) -> dict[str, VariantResult]:
    """Compare variants, given each one's finished runs by seed. Those without any are left out."""
    finished = {name: by_seed for name, by_seed in runs.items() if by_seed}
    everyone = [run for by_seed in finished.values() for run in by_seed.values()]
    metrics = [metric for metric in METRICS | UNSEEN_METRICS if all(metric in run.scores for run in everyone)]
    summaries = {
        name: {metric: summarize([run.scores[metric] for run in by_seed.values()], UNIT_RANGE) for metric in metrics}
        for name, by_seed in finished.items()
    }
    by_metric = {metric: _differences(runs, baseline, metric) for metric in metrics}
    ranks = rank_models(
        [summary["map"].mean for summary in summaries.values()],
        [summary["f1"].mean for summary in summaries.values()],
        [costs[name] for name in finished],
        [_mean_overfitting(list(by_seed.values())) for by_seed in finished.values()],
    )
    results = {}
    for (name, by_seed), rank in zip(finished.items(), ranks, strict=True):
        differences = {metric: found[name] for metric, found in by_metric.items() if name in found}
        verdict = "the baseline" if name == baseline else describe(differences.get(DECIDING_METRIC))
        results[name] = VariantResult(by_seed, summaries[name], differences, verdict, costs[name], rank)
    return results


def describe(difference: Difference | None) -> str:
    """Say in plain words how a variant stands against the baseline."""
    if difference is None:
        return "cannot be compared: it has no finished seed in common with the baseline"
    seeds = difference.summary.count
    if difference.p_holm is None:
        return "cannot be judged from 1 seed"
    if difference.p_holm >= SIGNIFICANCE:
        return f"cannot be told apart with {seeds} seeds"
    return f"{'better' if difference.summary.mean > 0 else 'worse'} than the baseline over {seeds} seeds"


def _differences(runs: Mapping[str, dict[int, RunResult]], baseline: str, metric: str) -> dict[str, Difference]:
    reference = {seed: run.scores[metric] for seed, run in runs[baseline].items()}
    paired = {
        name: [run.scores[metric] - reference[seed] for seed, run in by_seed.items() if seed in reference]
        for name, by_seed in runs.items()
        if name != baseline
    }
    summaries = {name: summarize(values) for name, values in paired.items() if values}
    tested = {name: p for name, summary in summaries.items() if (p := p_value(summary)) is not None}
    # A variant whose runs failed still counts as a comparison, so that a failure cannot make the others significant.
    adjusted = holm(dict.fromkeys(paired, 1.0) | tested)
    return {
        name: Difference(summary, tested.get(name), adjusted[name] if name in tested else None)
        for name, summary in summaries.items()
    }


def _mean_overfitting(runs: Sequence[RunResult]) -> float | None:
    scores = [overfitting_score(run.history.train_loss, run.history.val_loss) for run in runs]
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None
