"""A training picture on its way through augmentation."""

from typing import NamedTuple

import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.boxes import box_areas, clip_boxes
from lightning_uwdet.core.split import LabelledImage

IGNORED = -1
"""The class of a region in which predictions are neither rewarded nor punished."""

Region = tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""


class Picture(NamedTuple):
    """Pixels and their boxes.

    Attributes:
        image: Owned by the picture, so augmentations may write to it.
        boxes: `(N, 5)` rows of left, top, right, bottom and class.
    """

    image: Image
    boxes: Array


def box_rows(image: LabelledImage) -> Array:
    """Return an image's objects and ignored regions as a picture's rows, in its original pixels."""
    classes = np.concatenate([image.labels.class_ids, np.full(len(image.ignored), IGNORED)])
    return np.column_stack([np.concatenate([image.labels.xyxy, image.ignored.xyxy]), classes]).astype(np.float32)


def visible_boxes(boxes: Array, region: Region) -> Array:
    """Clip rows to a region, dropping slivers and those with less than a tenth left."""
    clipped = clip_boxes(boxes[:, :4], *region)
    width, height = (clipped[:, 2:] - clipped[:, :2]).T
    short = np.minimum(width, height)
    keep = (short > 2) & (np.maximum(width, height) < 100 * short) & (width * height > 0.1 * box_areas(boxes))
    return np.concatenate([clipped, boxes[:, 4:]], axis=1)[keep]
