"""Detecting small objects in a large picture, one overlapping tile at a time.

The whole picture is looked at as well, for objects that no tile holds. An object that some view shows whole is taken
from that view, and one that every tile cuts is put together from its pieces.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.boxes import box_areas, box_iou, clip_boxes, intersection_areas
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.pictures import Pixels
from lightning_uwdet.runtime.detector import AnyPicture, Detector

Region = tuple[int, int, int, int]

_SMALLEST_TILE = 64
_EDGE = 0.01  # of a tile's side: a box that ends this near a seam is taken to be cut by it
_SAME_OBJECT_IOU = 0.5
_SAME_OBJECT_ANY_CLASS_IOU = 0.7
_PIECE_INSIDE = 0.7


@dataclass(frozen=True)
class Tiling:
    """Square tiles of `size` pixels, of which neighbours share at least the fraction `overlap`."""

    size: int
    overlap: float = 0.2

    def __post_init__(self) -> None:
        check_range("tile", self.size, _SMALLEST_TILE)
        check_range("tile_overlap", self.overlap, 0.05, 0.5)

    def regions(self, width: int, height: int) -> list[Region]:
        """Return the tiles, evenly spread, and last the whole picture.

        >>> Tiling(100).regions(150, 80)
        [(0, 0, 100, 80), (50, 0, 150, 80), (0, 0, 150, 80)]
        """
        tiles = [
            (left, top, min(left + self.size, width), min(top + self.size, height))
            for top in self._starts(height)
            for left in self._starts(width)
        ]
        return tiles if len(tiles) == 1 else [*tiles, (0, 0, width, height)]

    def stream(
        self,
        detector: Detector,
        pictures: Iterable[AnyPicture],
        *,
        on_error: Callable[[AnyPicture, Exception], None] | None = None,
    ) -> Iterator[tuple[AnyPicture, Detections]]:
        """Like `detector.stream`, in tiles."""

        def views() -> Iterator[_View]:
            for picture in pictures:
                try:
                    image = picture.pixels()
                except (UwdetError, OSError) as error:
                    if on_error is None:
                        raise
                    on_error(picture, error)
                else:
                    yield from (_View(picture, image, region) for region in self.regions(*picture.size))

        regions, found = [], []
        for view, detections in detector.stream(views()):
            regions.append(view.region)
            found.append(detections)
            if view.size == view.picture.size:
                yield view.picture, self.merge(regions, found)
                regions, found = [], []

    def merge(self, regions: Sequence[Region], found: Sequence[Detections]) -> Detections:
        """Return each object once, best first, given the detections in each of `regions`, in its own pixels."""
        if len(regions) == 1:
            return found[0]
        merger = _Merger(np.array(regions, np.float32), found, _EDGE * self.size, self.overlap * self.size)
        merger.drop_repeats()
        merger.join_pieces()
        return merger.result()

    def _starts(self, length: int) -> list[int]:
        spare = max(length - self.size, 0)
        steps = math.ceil(spare / math.floor(self.size * (1 - self.overlap)))
        return [spare * step // max(steps, 1) for step in range(steps + 1)]


class _View(Pixels):
    def __init__(self, picture: Any, image: Image, region: Region) -> None:
        left, top, right, bottom = region
        super().__init__(image[top:bottom, left:right])
        self.picture, self.region = picture, region


class _Merger:
    """The boxes of all views. Each is compared only with those that reach into its view, so the work grows slowly."""

    def __init__(self, regions: Array, found: Sequence[Detections], edge: float, overlap: float) -> None:
        self._regions, self._overlap = regions, overlap
        self._views = np.repeat(np.arange(len(found)), [len(detections) for detections in found])
        self._class_ids = np.concatenate([detections.class_ids for detections in found])
        self._scores = np.concatenate([np.asarray(detections.scores) for detections in found])
        own = regions[self._views]
        self._xyxy = np.concatenate([detections.xyxy for detections in found]) + np.tile(own[:, :2], 2)
        self._cut_sides = (np.abs(self._xyxy - own) <= edge) & (own != regions[-1])
        self._is_piece = self._cut_sides.any(axis=1)
        self._is_kept = np.zeros(len(self._views), bool)

    def drop_repeats(self) -> None:
        """Keep one box for each object that is seen whole: the best of the tiles', or else the whole picture's."""
        for view in range(len(self._regions)):
            rows, rivals = np.flatnonzero((self._views == view) & ~self._is_piece), self._within(view, self._is_kept)
            is_same = self._is_same(rows, rivals, box_iou(self._xyxy[rows], self._xyxy[rivals]))
            if view == len(self._regions) - 1:
                # What is small enough for a tile is blurred here, and its box may be far off.
                is_small = (self._xyxy[rows, 2:] - self._xyxy[rows, :2]).max(axis=1) < self._overlap
                is_same |= is_small[:, None] & (self._share_inside(rivals, rows).T > _SAME_OBJECT_IOU)
                wins = ~is_same.any(axis=1)
            else:
                wins = ~(is_same & (self._scores[rivals] >= self._scores[rows, None])).any(axis=1)
            self._is_kept[rivals[is_same[wins].any(axis=0)]] = False
            self._is_kept[rows[wins]] = True

    def join_pieces(self) -> None:
        """Make one box of the pieces of each object that no view shows whole."""
        pieces = self._is_piece & ~self._is_part_of_kept()
        groups = {row: [row] for row in np.flatnonzero(pieces).tolist()}
        for first, second in self._matching_pieces(pieces):
            if groups[first] is not groups[second]:
                joined = groups[first] + groups[second]
                groups.update(dict.fromkeys(joined, joined))
        for group in [group for row, group in groups.items() if row == group[0]]:
            corners, best = self._xyxy[group].reshape(-1, 2), group[self._scores[group].argmax()]
            self._xyxy[best] = *corners.min(axis=0), *corners.max(axis=0)
            # A lone sliver lies wholly within the next tile, which saw more of that place and found nothing.
            is_thin = np.tile(np.ptp(corners, axis=0), 2) < self._overlap / 2
            self._is_kept[best] = len(group) > 1 or not (is_thin & self._cut_sides[best]).any()

    def result(self) -> Detections:
        """Return the kept boxes, best first."""
        rows = np.flatnonzero(self._is_kept)
        return Detections(self._xyxy, self._class_ids, self._scores)[
            rows[np.argsort(-self._scores[rows], kind="stable")]
        ]

    def _is_part_of_kept(self) -> Array:
        is_part = np.zeros_like(self._is_piece)
        for view in np.unique(self._views[self._is_piece]):
            rows = np.flatnonzero((self._views == view) & self._is_piece)
            wholes = self._within(view, self._is_kept & (self._views != view))
            visible = clip_boxes(self._xyxy[wholes], *self._regions[view])
            is_inside = (self._share_inside(rows, wholes) > _PIECE_INSIDE) & (visible != self._xyxy[wholes]).any(axis=1)
            is_inside &= self._class_ids[rows, None] == self._class_ids[wholes]
            is_part[rows] = (is_inside | (box_iou(self._xyxy[rows], visible) > _SAME_OBJECT_IOU)).any(axis=1)
        return is_part

    def _matching_pieces(self, pieces: Array) -> Iterator[tuple[int, int]]:
        """Yield pieces from two tiles that look alike where the tiles overlap, each with its best match."""
        for view in np.unique(self._views[pieces]):
            rows = np.flatnonzero(pieces & (self._views == view))
            others = self._within(view, pieces & (self._views > view))
            for neighbour in np.unique(self._views[others]):
                theirs = others[self._views[others] == neighbour]
                iou = box_iou(
                    clip_boxes(self._xyxy[rows], *self._regions[neighbour]),
                    clip_boxes(self._xyxy[theirs], *self._regions[view]),
                )
                is_best = (iou == iou.max(axis=0)) & (iou == iou.max(axis=1, keepdims=True))
                first, second = np.nonzero(is_best & self._is_same(rows, theirs, iou))
                yield from zip(rows[first].tolist(), theirs[second].tolist(), strict=True)

    def _within(self, view: int, among: Array) -> Array:
        rows = np.flatnonzero(among)
        return rows[intersection_areas(self._xyxy[rows], self._regions[view : view + 1])[:, 0] > 0]

    def _is_same(self, rows: Array, others: Array, iou: Array) -> Array:
        is_same_class = self._class_ids[rows, None] == self._class_ids[others]
        return iou > np.where(is_same_class, _SAME_OBJECT_IOU, _SAME_OBJECT_ANY_CLASS_IOU)

    def _share_inside(self, rows: Array, others: Array) -> Array:
        boxes = self._xyxy[rows]
        return intersection_areas(boxes, self._xyxy[others]) / np.maximum(box_areas(boxes), 1e-6)[:, None]
