"""Deciding which detections are right, for all the images of a split at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pycocotools.mask import iou as coco_iou

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage

Rule = Literal["coco", "papers"]
"""How AP is scored: as pycocotools does, or as in the two papers' tables."""

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_LIMIT = 100  # detections per image and class
PAPERS_LIMIT = 300  # detections per image
ANY_AREA = (0.0, np.inf)
HIT, FALSE_ALARM, IGNORED = 1, 0, -1


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of many images, one row each. `images` holds indices into the split."""

    images: Array
    class_ids: Array
    areas: Array


@dataclass(frozen=True, eq=False)
class Overlaps:
    """Every detection, every object, and the pairs of them that overlap enough to match.

    Attributes:
        found: The detections, by class and then best first.
        scores: Their scores.
        objects: The labels and the ignored regions.
        is_region: Which of `objects` are ignored regions.
        pair_found: Each pair's row in `found`. Pairs of unlike classes are included.
        pair_object: Each pair's row in `objects`.
        pair_iou: Each pair's IoU; with an ignored region, the share of the detection that lies in it.
        image_count: The number of images.
        class_count: The number of classes.
    """

    found: Boxes
    scores: Array
    objects: Boxes
    is_region: Array
    pair_found: Array
    pair_object: Array
    pair_iou: Array
    image_count: int
    class_count: int

    def ranked_pairs(self, ignored: Array) -> Array:
        """Order the pairs as COCO tries them: best detection first, and for each, real objects by overlap."""
        return np.lexsort((-self.pair_object, -self.pair_iou, ignored[self.pair_object], self.pair_found))

    def same_class(self) -> Array:
        """Return which pairs agree in class."""
        return self.found.class_ids[self.pair_found] == self.objects.class_ids[self.pair_object]


@dataclass(frozen=True, eq=False)
class ClassMatches:
    """The fate of one class's detections, best first.

    Attributes:
        scores: `(N,)`.
        images: `(N,)` the image of each detection.
        outcomes: `(IoU thresholds, N)` of `HIT`, `FALSE_ALARM` or `IGNORED`.
        object_images: The image of each object that should be found.
    """

    scores: Array
    images: Array
    outcomes: Array
    object_images: Array

    def within(self, chosen: Array) -> Self:
        """Keep the images for which `chosen` is true."""
        rows = chosen[self.images]
        objects = self.object_images[chosen[self.object_images]]
        return type(self)(self.scores[rows], self.images[rows], self.outcomes[:, rows], objects)


def find_overlaps(images: Sequence[LabelledImage], predictions: Sequence[Detections], class_count: int) -> Overlaps:
    """Measure each image's detections against its objects. This is the only step that visits images one by one."""
    if len(images) != len(predictions):
        raise ValueError(f"{len(images)} images, but predictions for {len(predictions)}.")
    # pycocotools breaks ties in score by image id.
    order = np.argsort([image.image_id for image in images], kind="stable")
    scores = _joined([predictions[index].scores for index in order], np.float32)
    found, found_xywh, found_starts = _gather([predictions[index] for index in order], order)
    labelled = [boxes for index in order for boxes in (images[index].labels, images[index].ignored)]
    objects, object_xywh, object_starts = _gather(labelled, order.repeat(2))
    is_region = np.repeat(np.arange(len(labelled)) % 2 == 1, np.diff(object_starts))

    pair_found, pair_object, pair_iou = [], [], []
    crowd_flags = is_region.astype(np.uint8)
    bounds = np.column_stack([found_starts[:-1], found_starts[1:], object_starts[:-1:2], object_starts[2::2]])
    for first, last, first_object, last_object in bounds.tolist():
        if first < last and first_object < last_object:
            columns = slice(first_object, last_object)
            iou = coco_iou(found_xywh[first:last], object_xywh[columns], crowd_flags[columns])
            row, column = np.nonzero(iou >= IOU_THRESHOLDS[0])
            pair_found.append(row + first)
            pair_object.append(column + first_object)
            pair_iou.append(iou[row, column])

    ranking = _best_first(scores)
    ranking = ranking[np.argsort(found.class_ids.astype(np.min_scalar_type(class_count))[ranking], kind="stable")]
    place = np.empty_like(ranking)
    place[ranking] = np.arange(len(ranking))
    return Overlaps(
        Boxes(found.images[ranking], found.class_ids[ranking], found.areas[ranking]),
        scores[ranking],
        objects,
        is_region,
        place[_joined(pair_found, np.int64)],
        _joined(pair_object, np.int64),
        _joined(pair_iou, np.float64),
        len(images),
        class_count,
    )


def match(
    overlaps: Overlaps, rule: Rule = "coco", *, areas: tuple[float, float] = ANY_AREA, limited: bool = True
) -> list[ClassMatches]:
    """Judge every detection at each IoU threshold.

    Args:
        overlaps: From `find_overlaps`.
        rule: Under `papers` a detection gets no second choice of object, and there are no ignored regions.
        areas: Objects, and unmatched detections, whose area is outside this range are ignored.
        limited: Ignore the detections beyond the rule's limit for an image.

    Returns:
        One entry per class id.
    """
    found, objects = overlaps.found, overlaps.objects
    ignored = overlaps.is_region | (objects.areas < areas[0]) | (objects.areas > areas[1])
    surplus = beyond_limit(overlaps, rule) if limited else np.zeros(len(found.images), bool)
    usable = overlaps.same_class() & ~surplus[overlaps.pair_found]
    if rule == "papers":
        usable &= ~overlaps.is_region[overlaps.pair_object]
    pairs = overlaps.ranked_pairs(ignored)
    pairs = pairs[usable[pairs]]
    if rule == "papers":
        pairs = pairs[_starts_run(overlaps.pair_found[pairs])]

    unmatched = np.where(surplus | (found.areas < areas[0]) | (found.areas > areas[1]), IGNORED, FALSE_ALARM)
    outcomes = np.tile(unmatched.astype(np.int8), (len(IOU_THRESHOLDS), 1))
    for row, threshold in zip(outcomes, IOU_THRESHOLDS, strict=True):
        taken = take_greedily(overlaps, pairs[overlaps.pair_iou[pairs] >= threshold])
        row[overlaps.pair_found[taken]] = np.where(ignored[overlaps.pair_object[taken]], IGNORED, HIT)

    starts = np.searchsorted(found.class_ids, np.arange(overlaps.class_count + 1))
    return [
        ClassMatches(
            overlaps.scores[rows],
            found.images[rows],
            outcomes[:, rows],
            objects.images[(objects.class_ids == class_id) & ~ignored],
        )
        for class_id, rows in enumerate(map(slice, starts[:-1], starts[1:]))
    ]


def take_greedily(overlaps: Overlaps, pairs: Array) -> Array:
    """Return the pairs taken by going down a ranking and skipping each detection or object already in a pair.

    A pair that is the first both of its detection and of its object is certain to be taken, so each round takes all
    such pairs at once. An ignored region is never used up.
    """
    taken = [pairs[:0]]
    found_used, object_used = np.zeros(len(overlaps.scores), bool), np.zeros(len(overlaps.is_region), bool)
    while len(pairs):
        found, objects = overlaps.pair_found[pairs], overlaps.pair_object[pairs]
        places, first_claim = np.arange(len(pairs)), np.full(len(object_used), len(pairs))
        np.minimum.at(first_claim, objects, places)
        certain = _starts_run(found) & ((first_claim[objects] == places) | overlaps.is_region[objects])
        taken.append(pairs[certain])
        found_used[found[certain]] = True
        object_used[objects[certain]] = ~overlaps.is_region[objects[certain]]
        pairs = pairs[~found_used[found] & ~object_used[objects]]
    return np.concatenate(taken)


def beyond_limit(overlaps: Overlaps, rule: Rule) -> Array:
    """Return which detections the rule leaves out, because their image has too many better ones."""
    found = overlaps.found
    by_class = found.images * overlaps.class_count + found.class_ids
    groups, limit = (by_class, COCO_LIMIT) if rule == "coco" else (found.images, PAPERS_LIMIT)
    rows = np.flatnonzero(np.bincount(groups)[groups] > limit)
    rows = rows[np.lexsort((-overlaps.scores[rows], groups[rows]))]
    surplus = np.zeros(len(groups), bool)
    surplus[rows[limit:]] = groups[rows[limit:]] == groups[rows[:-limit]]
    return surplus


def _best_first(scores: Array) -> Array:
    """A stable `argsort` of `-scores`, several times faster: it sorts integers that hold a score's bits and its row."""
    bits = (0 - scores).view(np.int32)
    ordered = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int64)
    return np.sort(ordered << 32 | np.arange(len(scores))) & 0xFFFFFFFF


def _gather(parts: Sequence[Detections], images: Array) -> tuple[Boxes, Array, Array]:
    counts = np.array([len(part) for part in parts], np.int64)
    xywh = to_xywh(np.concatenate([np.empty((0, 4)), *(part.xyxy for part in parts)]))
    boxes = Boxes(images.repeat(counts), _joined([part.class_ids for part in parts], np.int64), xywh[:, 2] * xywh[:, 3])
    return boxes, xywh, np.concatenate([[0], counts.cumsum()])


def _joined(parts: Sequence[Array | None], dtype: type) -> Array:
    return np.concatenate([np.empty(0, dtype), *(part for part in parts if part is not None)])


def _starts_run(values: Array) -> Array:
    return np.diff(values, prepend=-1) != 0
