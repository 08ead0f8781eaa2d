"""What went wrong at one score threshold: between which classes, and in which images."""

from dataclasses import dataclass

import numpy as np

from lightning_uwdet.analysis.matching import Overlaps, take_greedily
from lightning_uwdet.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Counts at IoU 0.5. A box of the wrong class is both a miss and a false alarm.

    Attributes:
        confusion: `(classes + 1, classes + 1)`, true class by predicted class. The last of each is the background.
        misses: For each image.
        false_alarms: For each image.
    """

    confusion: Array
    misses: Array
    false_alarms: Array

    def worst_images(self, count: int) -> list[int]:
        """Return the indices of the images with the most mistakes, worst first."""
        total = self.misses + self.false_alarms
        return [index for index in np.argsort(-total, kind="stable")[:count].tolist() if total[index]]


def find_mistakes(overlaps: Overlaps, score_threshold: float) -> Mistakes:
    """Match within each class first, as precision and recall do, and then pair what is left across classes."""
    found, objects = overlaps.found, overlaps.objects
    spare_found, spare_objects = overlaps.scores >= score_threshold, ~overlaps.is_region
    pairs = overlaps.ranked_pairs(overlaps.is_region)
    background = overlaps.class_count
    confusion = np.zeros((background + 1, background + 1), np.int64)

    def take(candidates: Array) -> None:
        taken = take_greedily(overlaps, candidates[spare_found[overlaps.pair_found[candidates]]])
        spare_found[overlaps.pair_found[taken]] = spare_objects[overlaps.pair_object[taken]] = False
        real = taken[~overlaps.is_region[overlaps.pair_object[taken]]]
        cells = objects.class_ids[overlaps.pair_object[real]], found.class_ids[overlaps.pair_found[real]]
        np.add.at(confusion, cells, 1)

    take(pairs[overlaps.same_class()[pairs]])
    misses = np.bincount(objects.images[spare_objects], minlength=overlaps.image_count)
    false_alarms = np.bincount(found.images[spare_found], minlength=overlaps.image_count)
    across = pairs[spare_objects[overlaps.pair_object[pairs]]]
    take(across[np.argsort(-overlaps.scores[overlaps.pair_found[across]], kind="stable")])
    np.add.at(confusion[:, background], objects.class_ids[spare_objects], 1)
    np.add.at(confusion[background], found.class_ids[spare_found], 1)
    return Mistakes(confusion, misses, false_alarms)
