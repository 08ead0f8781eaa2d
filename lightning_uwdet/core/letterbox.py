"""Fitting an image to a network's input, and mapping boxes there and back."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.boxes import clip_boxes
from lightning_uwdet.core.errors import UwdetError

PAD_VALUE = 114
STRIDE = 32
INPUT_SIZES = range(64, 8192 + 1, STRIDE)


def check_input_size(name: str, size: int) -> None:
    """Raise unless a network can take inputs of this size."""
    if size not in INPUT_SIZES:
        nearest = min(INPUT_SIZES, key=lambda valid: abs(valid - size))
        raise UwdetError(
            f"{name} must be a multiple of {STRIDE} from {INPUT_SIZES[0]} to {INPUT_SIZES[-1]}, not {size}. "
            f"Closest match: {nearest}."
        )


def scaled_size(width: int, height: int, long_side: int) -> tuple[int, int]:
    """Return the width and height of an image scaled to the given long side."""
    scale = long_side / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def resize(image: Image, size: tuple[int, int]) -> Image:
    """Resize to `(width, height)`, halving first where plain bilinear sampling would skip pixels."""
    resized: Array = image
    while resized.shape[1] >= 2 * size[0] and resized.shape[0] >= 2 * size[1]:
        resized = cv2.resize(resized, (resized.shape[1] // 2, resized.shape[0] // 2))
    if resized.shape[1::-1] != size:
        resized = cv2.resize(resized, size)
    return resized


@dataclass(frozen=True)
class Letterbox:
    """An image scaled without distortion and centred on a padded canvas. Sizes are `(width, height)`."""

    original: tuple[int, int]
    scaled: tuple[int, int]
    canvas: tuple[int, int]

    @classmethod
    def fit(cls, width: int, height: int, long_side: int, canvas: tuple[int, int] | None = None) -> Self:
        """Scale to `long_side`, and pad as little as the network's stride allows; or fit within a fixed `canvas`."""
        if canvas:
            scale = min(canvas[0] / width, canvas[1] / height, long_side / max(width, height))
            return cls((width, height), (max(round(width * scale), 1), max(round(height * scale), 1)), canvas)
        scaled = scaled_size(width, height, long_side)
        return cls((width, height), scaled, (-(-scaled[0] // STRIDE) * STRIDE, -(-scaled[1] // STRIDE) * STRIDE))

    @property
    def offset(self) -> tuple[int, int]:
        """The padding on the left and on top."""
        return (self.canvas[0] - self.scaled[0]) // 2, (self.canvas[1] - self.scaled[1]) // 2

    def apply(self, image: Image) -> Image:
        """Return the canvas for `image`, which may already be reduced."""
        left, top = self.offset
        canvas = np.full((self.canvas[1], self.canvas[0], 3), PAD_VALUE, np.uint8)
        canvas[top : top + self.scaled[1], left : left + self.scaled[0]] = resize(image, self.scaled)
        return canvas

    def to_canvas(self, xyxy: Array) -> Array:
        """Map `(N, 4)` boxes from the original image to the canvas."""
        return xyxy * self._scales() + np.array(self.offset * 2, np.float32)

    def to_original(self, xyxy: Array) -> Array:
        """Map `(N, 4)` boxes from the canvas to the original image, clipped to it."""
        return clip_boxes((xyxy - np.array(self.offset * 2, np.float32)) / self._scales(), 0, 0, *self.original)

    def _scales(self) -> Array:
        return np.array(self.scaled * 2, np.float32) / np.array(self.original * 2, np.float32)
