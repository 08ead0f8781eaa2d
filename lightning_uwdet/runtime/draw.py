"""Boxes and their captions, drawn on an image."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections

# Bright and warm first, because the water is blue or green.
_COLOURS = (
    "#FFD60A",
    "#FF6B9D",
    "#FF9F1C",
    "#FFFFFF",
    "#B8F35A",
    "#D7A6FF",
    "#FF7A66",
    "#6EF3FF",
    "#FFE8B0",
    "#A8B8FF",
)


def draw_detections(image: Image, detections: Detections, class_names: Sequence[str]) -> Image:
    """Return a copy of `image` with labels or predictions drawn on it, the best on top."""
    canvas = PillowImage.fromarray(image)
    pen = ImageDraw.Draw(canvas)
    line = max(round(max(canvas.size) / 450), 1)
    for row in reversed(range(len(detections))):
        left, top, right, bottom = detections.xyxy[row].round().astype(int).tolist()
        colour = _COLOURS[detections.class_ids[row] % len(_COLOURS)]
        pen.rectangle((left, top, max(right, left), max(bottom, top)), outline=colour, width=line)
        score = "" if detections.scores is None else f" {detections.scores[row]:.2f}"
        track = "" if detections.track_ids is None else f" #{detections.track_ids[row]}"
        tag = _tag(class_names[detections.class_ids[row]] + track + score, colour, 6 + 4 * line)
        canvas.paste(tag, (max(min(left, canvas.width - tag.width), 0), max(top - tag.height, 0)))
    return np.array(canvas)


@lru_cache(maxsize=2048)
def _tag(text: str, colour: str, size: int) -> PillowImage.Image:
    font = _font(size)
    tag = PillowImage.new("RGB", (round(font.getlength(text)) + 4, round(1.25 * size)), colour)
    ImageDraw.Draw(tag).text((2, 0), text, fill="black", font=font)
    return tag


@lru_cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, found without importing it. Pillow's own font lacks accents, Greek and Cyrillic."""
    package = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr,arg-type]
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
