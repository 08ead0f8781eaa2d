"""Describing a dataset: its classes and boxes, what is wrong with it, and what leaks between its splits."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uwdet.analysis.leaks import Match, MatchKind, find_matches
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.datasets import Dataset
from lightning_uwdet.formats.findings import Findings

SIZE_BOUNDS = (32, 96)
"""COCO's bounds between small, medium and large, on the side of a square of the box's area."""

REFERENCE_SIDE = 640
"""Boxes are measured as if the image's long side had this many pixels, since that is what a network sees."""

RARE_IMAGES = 20
RARE_SHARE = 0.02


@dataclass(frozen=True)
class ClassCount:
    """How many images show a class, and how many boxes it has."""

    images: int
    boxes: int


@dataclass(frozen=True)
class SplitAudit:
    """The counts of one split.

    Attributes:
        images: All images.
        boxes: All objects.
        ignored_regions: COCO's crowds and VOC's difficult objects.
        images_without_objects: Backgrounds.
        per_class: By class name.
        box_sizes: How many boxes are `small`, `medium` and `large`.
        leaked: Images whose content is in an earlier split: for `val` in `train`, and for `test` in either.
        identical: Those of the leaked whose files are equal byte for byte.
        same_source: Images that did not leak by content, but are named after the same photo as an earlier split's.
        same_clip: The remaining images that seem to be frames of a clip that an earlier split also has.
    """

    images: int
    boxes: int
    ignored_regions: int
    images_without_objects: int
    per_class: dict[str, ClassCount]
    box_sizes: dict[str, int]
    leaked: int
    identical: int
    same_source: int
    same_clip: int


@dataclass(frozen=True, eq=False)
class Audit:
    """All that `audit` found.

    Attributes:
        dataset: What was examined.
        splits: The counts of each split.
        matches: For each held-out split, its images that are related to an earlier split's.
        rare_classes: Classes with fewer than 20 training images, or under 2% of the commonest class's boxes.
        similar_class_names: Pairs of names that may be one class spelled in two ways.
        report: The HTML page, once it is written.
    """

    dataset: Dataset
    splits: dict[str, SplitAudit]
    matches: dict[str, list[Match]]
    rare_classes: list[str]
    similar_class_names: list[tuple[str, str]]
    report: Path | None = None

    @property
    def findings(self) -> Findings:
        """The flaws and faults."""
        return self.dataset.findings

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, and the faults in full, as JSON values."""
        return {
            "dataset": str(self.dataset.path),
            "format": self.dataset.format,
            "classes": list(self.dataset.class_names),
            "automatic_split": self.dataset.automatic,
            "splits": {name: asdict(split) for name, split in self.splits.items()},
            "rare_classes": self.rare_classes,
            "similar_class_names": [list(pair) for pair in self.similar_class_names],
            "flaws": {flaw.name.lower(): count for flaw, count in self.findings.flaw_counts().items()},
            "faults": [
                {"file": str(fault.path), "place": fault.place, "cause": fault.cause} for fault in self.findings.faults
            ],
            "report": self.report and str(self.report),
        }


def audit_dataset(dataset: Dataset) -> Audit:
    """Count a dataset's contents, and match each split against those before it."""
    seen: list[LabelledImage] = []
    matches = {}
    for name, split in dataset.splits.items():
        if seen:
            matches[name] = find_matches(seen, split.images)
        seen += split.images
    splits = {name: _count(split, matches.get(name, [])) for name, split in dataset.splits.items()}
    rare = _rare_classes(next(iter(splits.values())).per_class)
    return Audit(dataset, splits, matches, rare, similar_names(dataset.class_names))


def box_sides(split: Split) -> Array:
    """Return the `(N, 2)` widths and heights of all boxes, on images scaled to `REFERENCE_SIDE`."""
    xyxy = np.concatenate([image.labels.xyxy for image in split.images])
    scales = [REFERENCE_SIDE / max(image.width, image.height) for image in split.images]
    return (xyxy[:, 2:] - xyxy[:, :2]) * np.repeat(scales, [len(image.labels) for image in split.images])[:, None]


def similar_names(class_names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of names that differ only in case, punctuation, a plural or a slip of the finger.

    >>> similar_names(["Sea star", "sea_stars", "jellyfish", "jelyfish", "gbottle", "pbottle", "sp1", "sp2"])
    [('Sea star', 'sea_stars'), ('jellyfish', 'jelyfish')]
    """
    pairs = []
    earlier: dict[tuple[str, str], dict[str, str]] = {}
    for name in class_names:
        plain = re.sub(r"[\W_]+", "", name.casefold())
        plain = re.sub(r"(?<=..)e?s$|(?<=..)e$", "", plain)
        # Another first letter or number marks another class, as in gbottle and pbottle.
        comparable = earlier.setdefault((plain[:1], re.sub(r"\D", "", plain)), {})
        pairs += [(comparable[near], name) for near in get_close_matches(plain, comparable, cutoff=0.86)]
        comparable.setdefault(plain, name)
    return pairs


def _count(split: Split, matches: Sequence[Match]) -> SplitAudit:
    class_ids = [image.labels.class_ids.tolist() for image in split.images]
    boxes = Counter(class_id for ids in class_ids for class_id in ids)
    images = Counter(class_id for ids in class_ids for class_id in set(ids))
    sizes = np.bincount(np.digitize(box_sides(split).prod(axis=1) ** 0.5, SIZE_BOUNDS), minlength=3)
    kinds = Counter(match.kind for match in matches)
    return SplitAudit(
        images=len(split),
        boxes=boxes.total(),
        ignored_regions=sum(len(image.ignored) for image in split.images),
        images_without_objects=class_ids.count([]),
        per_class={name: ClassCount(images[index], boxes[index]) for index, name in enumerate(split.class_names)},
        box_sizes=dict(zip(("small", "medium", "large"), sizes.tolist(), strict=True)),
        leaked=kinds[MatchKind.IDENTICAL] + kinds[MatchKind.PICTURE],
        identical=kinds[MatchKind.IDENTICAL],
        same_source=kinds[MatchKind.SOURCE],
        same_clip=kinds[MatchKind.CLIP],
    )


def _rare_classes(counts: dict[str, ClassCount]) -> list[str]:
    most = max((count.boxes for count in counts.values()), default=0)
    return [name for name, count in counts.items() if count.images < RARE_IMAGES or count.boxes < RARE_SHARE * most]
