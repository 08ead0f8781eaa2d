"""Boxes and their captions, drawn on an RGB image or straight on the planes of a video frame."""

import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image as PillowImage
from PIL import ImageDraw, ImageFont

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.detections import Detections

Colour = tuple[int, ...]

# Bright and warm first, because the water is blue or green.
_HEX_COLOURS = ("FFD60A", "FF6B9D", "FF9F1C", "FFFFFF", "B8F35A", "D7A6FF", "FF7A66", "6EF3FF", "FFE8B0", "A8B8FF")
_COLOURS = tuple(tuple(bytes.fromhex(colour)) for colour in _HEX_COLOURS)
_RGB_TO_BT709 = np.array(
    [[0.1826, 0.6142, 0.0620, 16], [-0.1006, -0.3386, 0.4392, 128], [0.4392, -0.3989, -0.0403, 128]]
)
_font_lock = threading.Lock()


class _Mark(NamedTuple):
    box: list[int]
    colour: Colour
    line: int
    words: list[str]


def draw_detections(image: Image, detections: Detections, class_names: Sequence[str]) -> Image:
    """Return a copy of `image` with labels or predictions drawn on it, the best on top."""
    canvas = np.array(image, order="C")
    draw_on_image(canvas, detections, class_names)
    return canvas


def draw_on_image(image: Image, detections: Detections, class_names: Sequence[str], scale: int | None = None) -> None:
    """Draw on `image` itself. Lines and captions suit a picture whose long side is `scale`, by default its own."""
    for box, colour, line, words in _marks(scale or max(image.shape[:2]), detections, class_names):
        _paint(image, box, line, _solid(colour, max(image.shape)), [_word(word, colour, line) for word in words])


def draw_on_planes(planes: Sequence[Array], detections: Detections, class_names: Sequence[str]) -> None:
    """Draw on the Y, U and V planes of a BT.709 4:2:0 frame, which saves converting it to RGB and back."""
    for box, colour, line, words in _marks(max(planes[0].shape), detections, class_names):
        levels, patches = _yuv_colour(colour), [_yuv_word(word, colour, line) for word in words]
        for index, plane in enumerate(planes):
            step = 2 if index else 1
            edges = [edge // step for edge in box]
            _paint(plane, edges, -(-line // step), levels[index], [patch[index] for patch in patches])


def _marks(scale: int, detections: Detections, class_names: Sequence[str]) -> Iterator[_Mark]:
    line = max(round(scale / 450), 1)
    boxes = detections.xyxy.round().astype(int).tolist()
    for row in reversed(range(len(detections))):
        class_id = detections.class_ids[row]
        words = [class_names[class_id]]
        if detections.track_ids is not None:
            words.append(f"#{detections.track_ids[row]}")
        if detections.scores is not None:
            words.append(f"{detections.scores[row]:.2f}")
        yield _Mark(boxes[row], _COLOURS[class_id % len(_COLOURS)], line, words)


def _paint(canvas: Array, box: list[int], line: int, fill: Array, words: list[Array]) -> None:
    """Draw a box's outline and, above it, its caption."""
    height, width = canvas.shape[:2]
    left, top, right, bottom = (max(edge, 0) for edge in box)
    inner_right, inner_bottom = max(right - line, left), max(bottom - line, top)
    for side in (
        canvas[top : top + line, left:right],
        canvas[inner_bottom : inner_bottom + line, left:right],
        canvas[top:bottom, left : left + line],
        canvas[top:bottom, inner_right : inner_right + line],
    ):
        side[:] = fill[: side.shape[1]] if fill.ndim else fill
    left = max(min(left, width - sum(word.shape[1] for word in words)), 0)
    top = max(top - len(words[0]), 0)
    for word in words:
        part = word[: max(height - top, 0), : max(width - left, 0)]
        canvas[top : top + part.shape[0], left : left + part.shape[1]] = part
        left += word.shape[1]


@lru_cache(maxsize=64)
def _solid(colour: Colour, length: int) -> Image:
    """A row of one colour. NumPy copies a row many times faster than it repeats a pixel."""
    return np.tile(np.array(colour, np.uint8), (length, 1))


@lru_cache
def _yuv_colour(colour: Colour) -> Array:
    return (_RGB_TO_BT709 @ (*colour, 1)).round().astype(np.uint8)


@lru_cache(maxsize=2048)
def _word(text: str, colour: Colour, line: int) -> Image:
    """Words are kept singly, because whole captions seldom repeat. Sides are even, for 4:2:0."""
    size = 6 + 4 * line
    with _font_lock:
        font = _font(size)
        patch = PillowImage.new(
            "RGB", (2 * round(font.getlength(text) / 2 + size / 6), 2 * round(0.625 * size)), colour
        )
        ImageDraw.Draw(patch).text((size // 6, 0), text, fill="black", font=font)
    return np.asarray(patch)


@lru_cache(maxsize=2048)
def _yuv_word(text: str, colour: Colour, line: int) -> tuple[Array, Array, Array]:
    luma, *chroma = cv2.split(cv2.transform(_word(text, colour, line), _RGB_TO_BT709))
    blue, red = (cv2.resize(plane, None, fx=0.5, fy=0.5) for plane in chroma)
    return luma, blue, red


@lru_cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, found without importing it. Pillow's own font lacks accents, Greek and Cyrillic."""
    package = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr,arg-type]
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
