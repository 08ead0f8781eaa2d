"""The fish paper's ranking: efficiency indices, the score S, the overfitting score and the Pareto front."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_uwdet.core.arrays import Array

OVERFITTING_EPOCHS = 5


@dataclass(frozen=True)
class Cost:
    """What a network costs to run on one image.

    Attributes:
        parameters: As trained.
        parameters_fused: As deployed, which is what the fish paper counts.
        gflops: Two operations per multiply-add.
        latency_ms: The median time of the network alone.
    """

    parameters: int
    parameters_fused: int
    gflops: float
    latency_ms: float


@dataclass(frozen=True)
class Rank:
    """One model's place among those it is compared with.

    Attributes:
        lps: mAP50-95 per millisecond.
        gesi: mAP50-95 per GFLOP.
        pei: mAP50-95 per million fused parameters.
        score: S, the mean of F1, LPS, GESI and PEI, each scaled from 0 for the worst model to 1 for the best.
        overfitting: Ω; None if no validation loss was logged.
        on_front: Whether no other model has S as high and Ω as low, and is better in one of them.
    """

    lps: float
    gesi: float
    pei: float
    score: float
    overfitting: float | None
    on_front: bool | None


def overfitting_score(train_loss: Array, val_loss: Array) -> float | None:
    """Return Ω = (validation - training) / training, each averaged over the last five epochs that have both."""
    epochs = np.flatnonzero(np.isfinite(train_loss) & np.isfinite(val_loss))[-OVERFITTING_EPOCHS:]
    return float(val_loss[epochs].mean() / train_loss[epochs].mean() - 1) if len(epochs) else None


def min_max(values: Array) -> Array:
    """Scale each column from 0 to 1. A column of equal values becomes 0.5."""
    spread = np.ptp(values, axis=0)
    return np.where(spread > 0, (values - values.min(axis=0)) / np.where(spread > 0, spread, 1), 0.5)


def pareto_front(points: Mapping[int, tuple[float, float]]) -> set[int]:
    """Return the keys whose (S, Ω) no other dominates."""
    return {
        key
        for key, own in points.items()
        if not any(other != own and other[0] >= own[0] and other[1] <= own[1] for other in points.values())
    }


def rank_models(
    mean_ap: Sequence[float], f1: Sequence[float], costs: Sequence[Cost], overfitting: Sequence[float | None]
) -> list[Rank]:
    """Rank models, given one entry for each in every argument."""
    divisors = np.array([(cost.latency_ms, cost.gflops, cost.parameters_fused / 1e6) for cost in costs])
    indices = np.array(mean_ap)[:, None] / divisors
    scores = min_max(np.column_stack([f1, indices])).mean(axis=1).tolist()
    front = pareto_front({n: (scores[n], omega) for n, omega in enumerate(overfitting) if omega is not None})
    return [
        Rank(lps, gesi, pei, scores[n], omega, None if omega is None else n in front)
        for n, ((lps, gesi, pei), omega) in enumerate(zip(indices.tolist(), overfitting, strict=True))
    ]
