"""Mosaic, scaling, shifting and flipping, all done by one warp for each tile."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.letterbox import PAD_VALUE
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.data.augmentation import Augmentation
from lightning_uwdet.data.image_cache import ImageCache
from lightning_uwdet.data.picture import Picture, Region, box_rows, visible_boxes

# For each quadrant of a mosaic, whether it lies left of and above the junction.
_QUADRANTS = np.array([[1, 1], [0, 1], [1, 0], [0, 0]], dtype=bool)


class Tile(NamedTuple):
    """Where an image goes.

    Attributes:
        region: The part of the picture that it may fill.
        size: Its width and height there.
        corner: Its top left corner, which may lie outside the region.
    """

    region: Region
    size: Array
    corner: Array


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

    def __call__(self, indices: list[int], random: np.random.Generator) -> Picture:
        """Compose the one or four images with these indices."""
        flips = random.random((len(indices), 2)) < (self._settings.flip_horizontal, self._settings.flip_vertical)
        boxes = [_flipped(self._boxes[index], flip) for index, flip in zip(indices, flips, strict=True)]
        sizes = self._cache.sizes[indices]
        tiles = self._windows(sizes, boxes, random) if self._settings.window else self._whole_images(sizes, random)
        picture = np.empty((self._side, self._side, 3), np.uint8)
        rows = []
        for index, flip, shares, tile in zip(indices, flips, boxes, tiles, strict=True):
            _warp(self._cache[index], flip, tile, picture)
            placed = shares * (*tile.size, *tile.size, 1) + (*tile.corner, *tile.corner, 0)
            rows.append(visible_boxes(placed, tile.region))
        return Picture(picture, np.concatenate(rows, dtype=np.float32))

    def _whole_images(self, sizes: Array, random: np.random.Generator) -> list[Tile]:
        """YOLO's geometry: four images meet with a corner each, and all share one scale."""
        scale = self._random_scale(random)
        centre = self._side * (0.5 + self._settings.translate * random.uniform(-1, 1, 2))
        if len(sizes) == 1:
            return [Tile((0, 0, self._side, self._side), scale * sizes[0], centre - scale * sizes[0] / 2)]
        junction = np.round(centre + scale * self._side * random.uniform(-0.5, 0.5, 2))
        return list(map(Tile, self._quadrants(junction), scale * sizes, junction - scale * sizes * _QUADRANTS))

    def _windows(self, sizes: Array, boxes: Sequence[Array], random: np.random.Generator) -> list[Tile]:
        """Each tile shows some part of its image, often around an object, with as little padding as can be."""
        regions = [(0, 0, self._side, self._side)]
        if len(sizes) > 1:
            regions = self._quadrants(self._side * random.uniform(0.2, 0.8, 2))
        tiles = []
        for region, plain_size, shares in zip(regions, sizes, boxes, strict=True):
            size = self._random_scale(random) * plain_size
            start, end = np.reshape(region, (2, 2))
            low, high = np.minimum(start, end - size), np.maximum(start, end - size)
            corner = random.uniform(low, high)
            if len(shares) and random.random() < self._settings.focus:
                near, far = shares[random.integers(len(shares)), :4].reshape(2, 2) * size
                corner = np.clip(start - near + random.random(2) * (end - far - start + near), low, high)
            tiles.append(Tile(region, size, corner))
        return tiles

    def _quadrants(self, junction: Array) -> list[Region]:
        x, y = np.clip(junction, 0, self._side).astype(int).tolist()
        return [(0, 0, x, y), (x, 0, self._side, y), (0, y, x, self._side), (x, y, self._side, self._side)]

    def _random_scale(self, random: np.random.Generator) -> float:
        return 1 + self._settings.scale * random.uniform(-1, 1)


def _flipped(shares: Array, flip: Array) -> Array:
    """Mirror boxes, given as shares of their image, along x and y where `flip` says so."""
    flipped = shares.copy()
    for axis in np.flatnonzero(flip):
        flipped[:, [axis, axis + 2]] = 1 - shares[:, [axis + 2, axis]]
    return flipped


def _warp(image: Image, flip: Array, tile: Tile, picture: Image) -> None:
    left, top, right, bottom = tile.region
    if right > left and bottom > top:
        scale = tile.size / image.shape[1::-1] * np.where(flip, -1, 1)
        # The halves move between edge coordinates, which boxes use, and OpenCV's pixel centres.
        shift = tile.corner + tile.size * flip - (left, top) + scale / 2 - 0.5
        matrix = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]]])
        target = picture[top:bottom, left:right]
        cv2.warpAffine(image, matrix, (right - left, bottom - top), dst=target, borderValue=(PAD_VALUE,) * 3)
