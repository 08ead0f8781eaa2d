"""Everything that `evaluate` says about one set of predictions, from one measurement of the overlaps."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, get_args

import numpy as np

from lightning_uwdet.analysis.accuracy import Accuracy, score_matches
from lightning_uwdet.analysis.bootstrap import Intervals, bootstrap_intervals
from lightning_uwdet.analysis.curves import operating_points, precision_curves, score_grid
from lightning_uwdet.analysis.matching import Rule, find_overlaps, match
from lightning_uwdet.analysis.mistakes import Mistakes, find_mistakes
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import Split

SIZES = {"small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, np.inf)}


@dataclass(frozen=True, eq=False)
class Assessment:
    """The scores of one split.

    Attributes:
        rule: The rule of every figure that does not name its own.
        by_rule: The accuracy under each rule.
        by_size: Under COCO's rule, for each of COCO's ranges of box area that has objects.
        intervals: For the APs in `accuracy`.
        leaked: How many images are copies of training images; None if that was not checked.
        unseen: The accuracy on the other images; None if that was not checked, or they have no objects.
        mistakes: At `accuracy.score_threshold`.
        precision_curves: By class id, the precision at `RECALLS` and IoU 0.5.
        f1_curves: By class id, F1 at each threshold of `score_grid(rule)`.
        corruptions: The accuracy under each corruption, at the same score threshold.
    """

    rule: Rule
    by_rule: dict[Rule, Accuracy]
    by_size: dict[str, Accuracy]
    intervals: Intervals
    leaked: int | None
    unseen: Accuracy | None
    mistakes: Mistakes
    precision_curves: dict[int, Array]
    f1_curves: dict[int, Array]
    corruptions: dict[str, Accuracy] = field(default_factory=dict)

    @property
    def accuracy(self) -> Accuracy:
        """The accuracy under `rule`."""
        return self.by_rule[self.rule]

    def to_dict(self) -> dict[str, Any]:
        """Return all but the curves as JSON values."""

        def brief(group: dict[Any, Accuracy], *keys: str) -> dict[str, Any]:
            return {name: {key: getattr(entry, key) for key in keys} for name, entry in group.items()}

        return self.accuracy.to_dict() | {
            "rule": self.rule,
            "by_rule": brief(self.by_rule, "map", "map50", "precision", "recall", "f1", "score_threshold"),
            "by_size": brief(self.by_size, "map", "map50", "boxes"),
            "intervals": asdict(self.intervals),
            "leaked": self.leaked,
            "unseen": self.unseen and self.unseen.to_dict(),
            "confusion": self.mistakes.confusion.tolist(),
            "corruptions": brief(self.corruptions, "map", "map50", "precision", "recall", "f1"),
        }


def assess(
    split: Split,
    predictions: Sequence[Detections],
    *,
    rule: Rule = "coco",
    score_threshold: float | None = None,
    leaked: Array | None = None,
) -> Assessment:
    """Score predictions for a split that has at least one object. `leaked` flags its copies of training images."""
    names = split.class_names
    overlaps = find_overlaps(split.images, predictions, len(names))
    matches = {name: match(overlaps, name) for name in get_args(Rule)}
    by_rule = {
        name: score_matches(judged, names, len(split), rule=name, score_threshold=score_threshold)
        for name, judged in matches.items()
    }
    threshold = by_rule[rule].score_threshold
    by_size = {size: score_matches(match(overlaps, areas=areas), names, len(split)) for size, areas in SIZES.items()}

    unseen = None if leaked is None else by_rule[rule]
    if leaked is not None and leaked.any():
        fresh = [entry.within(~leaked) for entry in matches[rule]]
        unseen = score_matches(fresh, names, int((~leaked).sum()), rule=rule, score_threshold=threshold)

    present = {index: entry for index, entry in enumerate(matches[rule]) if len(entry.object_images)}
    return Assessment(
        rule,
        by_rule,
        {size: accuracy for size, accuracy in by_size.items() if accuracy.boxes},
        bootstrap_intervals(matches[rule], len(split), rule),
        None if leaked is None else int(leaked.sum()),
        unseen if unseen and unseen.boxes else None,
        find_mistakes(overlaps, threshold),
        {index: precision_curves(entry, rule)[0] for index, entry in present.items()},
        {index: operating_points(entry, score_grid(rule), rule)[2] for index, entry in present.items()},
    )
