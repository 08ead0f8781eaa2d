"""Fixed changes to test images, which show how much a model depends on good conditions."""

import zlib
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.letterbox import scaled_size

_WATER = np.array([70, 140, 150])
_REFERENCE_SIDE = 640  # blur and noise are sized for this long side, so that a larger file does not dilute them


def _scale_channels(image: Image, gains: float | tuple[float, float, float], towards: Array | float = 0) -> Image:
    levels = towards + (np.arange(256)[:, None] - towards) * np.broadcast_to(gains, 3)
    scaled: Array = cv2.LUT(image, levels.round().clip(0, 255).astype(np.uint8)[None])
    return scaled


def _contrast(image: Image, factor: float) -> Image:
    return _scale_channels(image, factor, cv2.mean(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[0])


def _blur(image: Image) -> Image:
    blurred: Array = cv2.GaussianBlur(image, (0, 0), 2 * max(image.shape[:2]) / _REFERENCE_SIDE)
    return blurred


def _noise(image: Image) -> Image:
    height, width = image.shape[:2]
    grains = scaled_size(width, height, min(_REFERENCE_SIDE, max(width, height)))
    random = np.random.default_rng(zlib.crc32(image[height // 2].tobytes()))
    noise = (15 * random.standard_normal((grains[1], grains[0], 3), np.float32)).round().astype(np.int16)
    return (image + cv2.resize(noise, (width, height), interpolation=cv2.INTER_NEAREST)).clip(0, 255).astype(np.uint8)


CORRUPTIONS: dict[str, Callable[[Image], Image]] = {
    "brightness_0.7": partial(_scale_channels, gains=0.7),
    "brightness_1.3": partial(_scale_channels, gains=1.3),
    "contrast_0.7": partial(_contrast, factor=0.7),
    "contrast_1.3": partial(_contrast, factor=1.3),
    "haze": partial(_scale_channels, gains=0.5, towards=_WATER),
    "colour_cast": partial(_scale_channels, gains=(0.4, 1.0, 0.8)),
    "blur": _blur,
    "noise": _noise,
}
"""The first four are the debris paper's Table 10."""
