"""Ways to merge a second picture into a first, of the same size."""

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import intersection_areas
from lightning_uwdet.data.picture import IGNORED, Picture, visible_boxes

FEATHER = 4
"""Pixels around a pasted box over which it fades out, so that no sharp edge gives the box away."""


def mixup(first: Picture, second: Picture, random: np.random.Generator) -> Picture:
    """Blend the two about evenly, and keep both sets of boxes."""
    share = random.beta(32, 32)
    blend: Array = cv2.addWeighted(first.image, share, second.image, 1 - share, 0)
    return Picture(blend, np.concatenate([first.boxes, second.boxes]))


def cutmix(first: Picture, second: Picture, random: np.random.Generator) -> Picture:
    """Paste a region of the second that holds an object where the first has none. Three regions are tried."""
    side = len(first.image)
    centres, halves = random.uniform(0, side, (3, 2)), side * np.sqrt(random.random((3, 1))) / 2
    regions = np.concatenate([centres - halves, centres + halves], axis=1).clip(0, side).astype(int)
    for left, top, right, bottom in regions[~intersection_areas(regions, first.boxes[:, :4]).any(axis=1)].tolist():
        boxes = visible_boxes(second.boxes, (left, top, right, bottom))
        if len(boxes):
            first.image[top:bottom, left:right] = second.image[top:bottom, left:right]
            return Picture(first.image, np.concatenate([first.boxes, boxes]))
    return first


def copy_paste(first: Picture, second: Picture, random: np.random.Generator) -> Picture:
    """Paste each of the second's lone objects at a random free place in the first."""
    side, boxes = len(first.image), first.boxes
    patches = (np.round(second.boxes[:, :4]) + np.array([-1, -1, 1, 1]) * FEATHER).clip(0, side).astype(int)
    # A patch that touches another box would bring along part of an object without its label.
    alone = np.count_nonzero(intersection_areas(patches, second.boxes[:, :4]), axis=1) == 1
    for row in np.flatnonzero(alone & (second.boxes[:, 4] != IGNORED)):
        left, top, right, bottom = patches[row]
        width, height = right - left, bottom - top
        x, y = random.integers(0, (side - width + 1, side - height + 1))
        if intersection_areas(np.array([[x, y, x + width, y + height]]), boxes[:, :4]).any():
            continue
        opacity = np.minimum(_fade(height)[:, None], _fade(width))
        place = first.image[y : y + height, x : x + width]
        place[:] = cv2.blendLinear(second.image[top:bottom, left:right], place, opacity, 1 - opacity)
        moved = second.boxes[row] + np.array([x - left, y - top] * 2 + [0], np.float32)
        boxes = np.concatenate([boxes, moved[None]])
    return Picture(first.image, boxes)


def _fade(length: int) -> Array:
    from_edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 1
    return np.minimum(from_edge / (FEATHER + 1), 1).astype(np.float32)
