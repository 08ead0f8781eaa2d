"""mAP, precision, recall and F1, overall and by class."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

from lightning_uwdet.analysis.curves import area_under, operating_points, peak_of, precision_curves, score_grid
from lightning_uwdet.analysis.matching import ClassMatches, Rule, find_overlaps, match
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage

CLASS_COLUMNS = ("class", "images", "boxes", "AP50-95", "AP50", "precision", "recall", "F1")


@dataclass(frozen=True)
class ClassAccuracy:
    """One class's support and scores. A class with no objects has no scores, and is left out of every mean."""

    name: str
    images: int
    boxes: int
    ap: float | None = None
    ap50: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


@dataclass(frozen=True)
class Accuracy:
    """How well a split was detected. Every score is a mean over the classes that have objects, or 0 if none has.

    Attributes:
        map: AP averaged over the IoU thresholds 0.5 to 0.95.
        map50: AP at IoU 0.5.
        precision: At IoU 0.5 and `score_threshold`.
        recall: Likewise.
        f1: Likewise.
        score_threshold: The one that was asked for, or else the one with the best F1 on these images.
        images: The number of images.
        boxes: The number of objects.
        per_class: Indexed by class id.
    """

    map: float
    map50: float
    precision: float
    recall: float
    f1: float
    score_threshold: float
    images: int
    boxes: int
    per_class: tuple[ClassAccuracy, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return asdict(self) | {"per_class": [asdict(entry) for entry in self.per_class]}

    def rows(self) -> list[tuple[Any, ...]]:
        """Return a row of `CLASS_COLUMNS` for all classes together, and then one for each."""
        overall = ("all", self.images, self.boxes, self.map, self.map50, self.precision, self.recall, self.f1)
        return [overall, *map(astuple, self.per_class)]

    def table(self) -> str:
        """Return `rows` as text for a terminal."""
        table = tabulate(self.rows(), CLASS_COLUMNS, floatfmt=".3f", missingval="-", disable_numparse=[0])
        return f"{table}\nPrecision, recall and F1 are at IoU 0.5 and a score threshold of {self.score_threshold:.3f}."


def score_detections(
    images: Sequence[LabelledImage],
    predictions: Sequence[Detections],
    class_names: Sequence[str],
    *,
    rule: Rule = "coco",
    score_threshold: float | None = None,
) -> Accuracy:
    """Score predictions, one entry per image, against the labels. No image file is opened."""
    matches = match(find_overlaps(images, predictions, len(class_names)), rule)
    return score_matches(matches, class_names, len(images), rule=rule, score_threshold=score_threshold)


def score_matches(
    matches: Sequence[ClassMatches],
    class_names: Sequence[str],
    image_count: int,
    *,
    rule: Rule = "coco",
    score_threshold: float | None = None,
) -> Accuracy:
    """Score what `match` has judged."""
    thresholds = score_grid(rule) if score_threshold is None else np.array([score_threshold])
    present = {index: entry for index, entry in enumerate(matches) if len(entry.object_images)}
    points = {index: operating_points(entry, thresholds, rule) for index, entry in present.items()}
    peak = peak_of(np.sum([point[2] for point in points.values()], axis=0), rule) if present else 0

    per_class, scores = [ClassAccuracy(name, 0, 0) for name in class_names], []
    for index, entry in present.items():
        ap = area_under(precision_curves(entry, rule), rule)
        scores.append([float(value) for value in (ap.mean(), ap[0], *points[index][:, peak])])
        support = len(np.unique(entry.object_images)), len(entry.object_images)
        per_class[index] = ClassAccuracy(class_names[index], *support, *scores[-1])
    mean_ap, mean_ap50, precision, recall, f1 = np.mean(scores or [[0.0] * 5], axis=0).tolist()
    boxes = sum(entry.boxes for entry in per_class)
    threshold = float(thresholds[peak])
    return Accuracy(mean_ap, mean_ap50, precision, recall, f1, threshold, image_count, boxes, tuple(per_class))
