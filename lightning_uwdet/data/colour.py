"""Changes of colour, each a lookup table applied in place."""

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Image

_LEVELS = np.arange(256, dtype=np.float32)[:, None]


def jitter_hsv(image: Image, hue: float, saturation: float, value: float, random: np.random.Generator) -> None:
    """Turn the hue, and multiply saturation and value, by random amounts up to these gains."""
    if not (hue or saturation or value):
        return
    turn, *gains = random.uniform(-1, 1, 3) * (hue, saturation, value)
    table = np.hstack([np.round(_LEVELS + 180 * turn) % 180, np.clip(_LEVELS * (1 + np.array(gains)), 0, 255)])
    cv2.cvtColor(image, cv2.COLOR_RGB2HSV, dst=image)
    cv2.LUT(image, table.astype(np.uint8)[None], dst=image)
    cv2.cvtColor(image, cv2.COLOR_HSV2RGB, dst=image)


def add_water(image: Image, random: np.random.Generator) -> None:
    """Put more water before the scene: each colour fades with distance, red fastest, and backscatter fills in.

    This is the usual image formation model, `seen = scene * t + veil * (1 - t)` with `t = exp(-attenuation * range)`.
    The veil is the picture's own mean colour, tinted, so that low contrast is among the outcomes.
    """
    attenuation = random.uniform((1.0, 0.7, 0.7), (1.4, 1.0, 1.0))
    transmission = np.exp(-attenuation * random.uniform(0, 0.8))
    veil = np.array(cv2.mean(image[::8, ::8])[:3]) * random.uniform((0.6, 0.8, 0.8), (1.1, 1.3, 1.3))
    table = np.clip(_LEVELS * transmission + veil * (1 - transmission), 0, 255)
    cv2.LUT(image, table.round().astype(np.uint8)[None], dst=image)
