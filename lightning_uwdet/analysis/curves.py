"""Precision against recall and against the score threshold, under either rule."""

import numpy as np

from lightning_uwdet.analysis.matching import HIT, IGNORED, ClassMatches, Rule
from lightning_uwdet.core.arrays import Array

RECALLS = np.linspace(0, 1, 101)


def precision_curves(matches: ClassMatches, rule: Rule) -> Array:
    """Return the precision at `RECALLS` for each IoU threshold, `(10, 101)`. The class must have objects."""
    curves = []
    for outcomes in matches.outcomes:
        judged = outcomes[outcomes != IGNORED]
        places = np.flatnonzero(judged == HIT) + 1
        hits, objects = np.arange(1, len(places) + 1), len(matches.object_images)
        curves.append(interpolate(hits[None], places[None], np.array([len(judged)]), np.array([objects]), rule))
    return np.concatenate(curves)


def interpolate(hits: Array, places: Array, total: Array, objects: Array, rule: Rule) -> Array:
    """Return the precision at `RECALLS`, `(B, 101)`, for `B` rankings at once.

    Precision peaks only at a hit, so the hits alone fix the curve.

    Args:
        hits: `(B, K)` the number of hits up to and including each hit.
        places: `(B, K)` the number of detections up to and including it.
        total: `(B,)` the number of all detections.
        objects: `(B,)` the number of objects.
        rule: Beyond the last recall reached, COCO's precision is 0, and the papers' falls in a straight line.
    """
    if not hits.shape[1]:
        return np.zeros((len(hits), len(RECALLS)))
    recall = hits / np.maximum(objects, 1)[:, None].astype(np.float64)
    envelope = np.zeros((len(hits), hits.shape[1] + 1))
    np.maximum.accumulate((hits / np.maximum(places, 1))[:, ::-1], axis=1, out=envelope[:, -2::-1])
    reached = np.array([row.searchsorted(RECALLS, "left" if rule == "coco" else "right") for row in recall])
    curves = np.take_along_axis(envelope, reached, axis=1)
    if rule == "coco":
        return curves
    slope = hits[:, -1] / np.maximum(total, 1) / np.maximum(1 - recall[:, -1], 1e-12)
    return np.where(reached == hits.shape[1], slope[:, None] * (1 - RECALLS), curves)


def area_under(curves: Array, rule: Rule) -> Array:
    """Return the AP of curves whose last axis runs over `RECALLS`."""
    return curves.mean(axis=-1) if rule == "coco" else np.asarray(np.trapezoid(curves, RECALLS))


def score_grid(rule: Rule) -> Array:
    """Return the score thresholds among which the best F1 is sought."""
    return np.arange(1, 1000) / 1000 if rule == "coco" else np.linspace(0, 1, 1000)


def count_passing(scores: Array, thresholds: Array) -> Array:
    """Return how many of `scores`, sorted best first, are at or above each threshold."""
    return np.searchsorted(-scores, -thresholds.astype(np.float32), side="right")


def operating_points(matches: ClassMatches, thresholds: Array, rule: Rule) -> Array:
    """Return precision, recall and F1 at IoU 0.5 for each score threshold, `(3, thresholds)`."""
    judged = matches.outcomes[0] != IGNORED
    scores, hits = matches.scores[judged], np.cumsum(matches.outcomes[0, judged] == HIT)
    if not len(scores):
        return np.zeros((3, len(thresholds)))
    precisions, recalls = hits / np.arange(1, len(hits) + 1), hits / len(matches.object_images)
    if rule == "coco":
        passing = count_passing(scores, thresholds)
        precision, recall = np.append(0, precisions)[passing], np.append(0, recalls)[passing]
    else:
        precision = np.interp(-thresholds, -scores, precisions, left=1)
        recall = np.interp(-thresholds, -scores, recalls, left=0)
    return np.stack([precision, recall, 2 * precision * recall / np.maximum(precision + recall, 1e-16)])


def peak_of(f1: Array, rule: Rule) -> int:
    """Return the index of the best F1: the middle of a plateau, and under the papers' rule after smoothing."""
    if rule == "papers":
        return int(np.convolve(np.pad(f1, 50, mode="edge"), np.ones(101) / 101, mode="valid").argmax())
    best = np.flatnonzero(f1 == f1.max())
    return int(best[len(best) // 2])
