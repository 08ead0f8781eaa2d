"""Mosaic, scaling, shifting and flipping, all done by one warp for each tile."""

from collections.abc import Sequence

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.letterbox import PAD_VALUE
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.data.augmentation import Augmentation
from lightning_uwdet.data.image_cache import ImageCache
from lightning_uwdet.data.picture import Picture, Region, box_rows, visible_boxes

# For each quadrant of a mosaic, whether it lies left of and above the junction.
_QUADRANTS = np.array([[1, 1], [0, 1], [1, 0], [0, 0]], dtype=bool)


class Composer:
    """Lays one image, or four, onto a square picture.

    Args:
        images: The dataset.
        cache: Their pixels.
        settings: How much to scale, shift and flip.
        side: Of the picture, in pixels.
    """

    def __init__(self, images: Sequence[LabelledImage], cache: ImageCache, settings: Augmentation, side: int) -> None:
        self._cache = cache
        self._settings = settings
        self._side = side
        # As shares of the image, so that they scale with it.
        self._boxes = [box_rows(image) / np.array([image.width, image.height] * 2 + [1], "f") for image in images]

    def __call__(self, indices: Sequence[int], random: np.random.Generator) -> Picture:
        """Compose the one or four images with these indices."""
        picture = np.empty((self._side, self._side, 3), np.uint8)
        place = self._whole_images if self._settings.window is None else self._windows
        rows = []
        for index, (region, size, corner, boxes, flips) in zip(indices, place(indices, random), strict=True):
            left, top, right, bottom = region
            if right > left and bottom > top:
                scale = size / self._cache.sizes[index] * np.where(flips, -1, 1)
                # The halves move between edge coordinates, which boxes use, and OpenCV's pixel centres.
                shift = corner + size * flips - (left, top) + scale / 2 - 0.5
                cv2.warpAffine(
                    self._cache[index],
                    np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]]]),
                    (right - left, bottom - top),
                    dst=picture[top:bottom, left:right],
                    borderValue=(PAD_VALUE,) * 3,
                )
            rows.append(visible_boxes(boxes * (*size, *size, 1) + (*corner, *corner, 0), region))
        return Picture(picture, np.concatenate(rows, dtype=np.float32))

    def _whole_images(self, indices: Sequence[int], random: np.random.Generator) -> list[tuple]:
        """YOLO's geometry: four images meet with a corner each, and all share one scale."""
        scale = self._random_scale(random)
        centre = self._side * (0.5 + self._settings.translate * random.uniform(-1, 1, 2))
        if len(indices) == 1:
            size = scale * self._cache.sizes[indices[0]]
            return [((0, 0, self._side, self._side), size, centre - size / 2, *self._flipped(indices[0], random))]
        junction = np.round(centre + scale * self._side * random.uniform(-0.5, 0.5, 2))
        placements = []
        for index, quadrant, region in zip(indices, _QUADRANTS, self._quadrants(junction), strict=True):
            size = scale * self._cache.sizes[index]
            placements.append((region, size, junction - size * quadrant, *self._flipped(index, random)))
        return placements

    def _windows(self, indices: Sequence[int], random: np.random.Generator) -> list[tuple]:
        """Each tile shows some part of its image, often around an object, with as little padding as can be."""
        regions = [(0, 0, self._side, self._side)]
        if len(indices) > 1:
            regions = self._quadrants(self._side * random.uniform(0.2, 0.8, 2))
        placements = []
        for index, region in zip(indices, regions, strict=True):
            size = self._random_scale(random) * self._cache.sizes[index]
            boxes, flips = self._flipped(index, random)
            start, end = np.reshape(region, (2, 2))
            low, high = np.minimum(start, end - size), np.maximum(start, end - size)
            corner = random.uniform(low, high)
            if len(boxes) and random.random() < self._settings.focus:
                near, far = boxes[random.integers(len(boxes)), :4].reshape(2, 2) * size
                corner = np.clip(start - near + random.random(2) * (end - far - start + near), low, high)
            placements.append((region, size, corner, boxes, flips))
        return placements

    def _quadrants(self, junction: Array) -> list[Region]:
        x, y = np.clip(junction, 0, self._side).astype(int).tolist()
        return [(0, 0, x, y), (x, 0, self._side, y), (0, y, x, self._side), (x, y, self._side, self._side)]

    def _random_scale(self, random: np.random.Generator) -> float:
        return 1 + self._settings.scale * random.uniform(-1, 1)

    def _flipped(self, index: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Draw whether an image is flipped along x and along y, and return its boxes accordingly, and the draws."""
        flips = random.random(2) < (self._settings.flip_horizontal, self._settings.flip_vertical)
        boxes = self._boxes[index].copy()
        for axis in np.flatnonzero(flips):
            boxes[:, [axis, axis + 2]] = 1 - boxes[:, [axis + 2, axis]]
        return boxes, flips
