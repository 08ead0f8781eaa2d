"""Choosing the input size, the training window and the growth of pictures from the sizes of a dataset's objects."""

from bisect import bisect

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.letterbox import STRIDE
from lightning_uwdet.core.split import Split

SMALL_OBJECT_PIXELS = 21
IMAGE_SIZES = (320, 640)
MIN_WINDOW = 256
MIN_START_SIZE = 224
"""What the backbones were pretrained at."""
_GROWTH_AT = (0.45, 0.7, 0.85)
"""The shares of a run at which pictures grow. They are few because `torch.compile` starts afresh for each size."""


def choose_image_size(split: Split) -> int:
    """Return the smallest input, within `IMAGE_SIZES`, at which three objects in four reach `SMALL_OBJECT_PIXELS`."""
    native = np.median([max(image.width, image.height) for image in split.images])
    return _on_stride(np.clip(min(_sufficient_size(split), native), *IMAGE_SIZES))


def choose_window(split: Split, image_size: int) -> int | None:
    """Return a window that holds nine objects in ten with room to spare, or None if that takes the whole image."""
    large = np.quantile(_relative_sides(split).max(axis=1), 0.9) * image_size
    window = _on_stride(max(1.5 * large, MIN_WINDOW))
    return window if window < image_size else None


def choose_start_size(split: Split) -> int:
    """Return the smallest size for the first pictures of a run at which its objects can still be learnt."""
    return _on_stride(max(_sufficient_size(split), MIN_START_SIZE))


def grown_size(start: int, full: int, progress: float) -> int:
    """Return the side of the pictures at this share of a run.

    >>> [grown_size(224, 416, progress) for progress in (0, 0.5, 0.75, 0.9)], grown_size(640, 416, 0)
    ([224, 288, 352, 416], 416)
    """
    return min(_on_stride(start + (full - start) * bisect(_GROWTH_AT, progress) / len(_GROWTH_AT)), full)


def _sufficient_size(split: Split) -> float:
    return SMALL_OBJECT_PIXELS / np.quantile(np.sqrt(_relative_sides(split).prod(axis=1)), 0.25)


def _relative_sides(split: Split) -> Array:
    """Return every box's width and height as shares of its image's long side."""
    return np.concatenate(
        [to_xywh(image.labels.xyxy)[:, 2:] / max(image.width, image.height) for image in split.images]
    )


def _on_stride(pixels: float) -> int:
    return int(np.ceil(pixels / STRIDE)) * STRIDE
