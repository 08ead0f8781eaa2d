"""Geometry of `xyxy` boxes."""

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array


def box_areas(xyxy: Array) -> Array:
    """Return the areas of `(N, 4)` boxes."""
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def to_xywh(xyxy: Array) -> Array:
    """Return `(N, 4)` boxes as left, top, width and height."""
    return np.concatenate([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], axis=1)


def clip_boxes(xyxy: Array, left: float, top: float, right: float, bottom: float) -> Array:
    """Return the parts of `(N, 4)` boxes that lie inside a rectangle."""
    low, high = np.array([[left, top, left, top], [right, bottom, right, bottom]], dtype=xyxy.dtype)
    return np.minimum(np.maximum(xyxy, low), high)


def intersection_areas(first: Array, second: Array) -> Array:
    """Return the `(N, M)` areas that `(N, 4)` boxes share with `(M, 4)` boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(sides, 0).prod(axis=2)


def box_iou(first: Array, second: Array) -> Array:
    """Return the `(N, M)` intersections over unions."""
    shared = intersection_areas(first, second)
    return shared / np.maximum(box_areas(first)[:, None] + box_areas(second) - shared, 1e-12)


def suppress_overlaps(xyxy: Array, class_ids: Array, iou_threshold: float, limit: int) -> Array:
    """Run greedy non-maximum suppression within each class, on boxes sorted best first.

    Returns:
        The indices of at most `limit` survivors, best first.
    """
    # A box's fate depends only on better boxes, so a prefix that yields `limit` survivors settles the answer.
    prefix = 3 * limit
    while True:
        kept = [np.empty(0, np.int64)]
        for class_id in np.unique(class_ids[:prefix]):
            rows = np.flatnonzero(class_ids[:prefix] == class_id)
            ranks = list(range(len(rows), 0, -1))
            survivors = cv2.dnn.NMSBoxes(to_xywh(xyxy[rows]).tolist(), ranks, 0, iou_threshold)
            kept.append(rows[np.ravel(survivors).astype(np.int64)])
        best = np.sort(np.concatenate(kept))
        if len(best) >= limit or prefix >= len(xyxy):
            return best[:limit]
        prefix *= 4
