"""Choosing the input size and the training window from the sizes of a dataset's objects."""

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.letterbox import STRIDE
from lightning_uwdet.core.split import Split

SMALL_OBJECT_PIXELS = 21
IMAGE_SIZES = (320, 640)
MIN_WINDOW = 256


def choose_image_size(split: Split) -> int:
    """Return the smallest input, within `IMAGE_SIZES`, at which three objects in four reach `SMALL_OBJECT_PIXELS`."""
    small = np.quantile(np.sqrt(_relative_sides(split).prod(axis=1)), 0.25)
    native = np.median([max(image.width, image.height) for image in split.images])
    return _on_stride(np.clip(min(SMALL_OBJECT_PIXELS / small, native), *IMAGE_SIZES))


def choose_window(split: Split, image_size: int) -> int | None:
    """Return a window that holds nine objects in ten with room to spare, or None if that takes the whole image."""
    large = np.quantile(_relative_sides(split).max(axis=1), 0.9) * image_size
    window = _on_stride(max(1.5 * large, MIN_WINDOW))
    return window if window < image_size else None


def _relative_sides(split: Split) -> Array:
    """Return every box's width and height as shares of its image's long side."""
    return np.concatenate(
        [to_xywh(image.labels.xyxy)[:, 2:] / max(image.width, image.height) for image in split.images]
    )


def _on_stride(pixels: float) -> int:
    return int(np.ceil(pixels / STRIDE)) * STRIDE
