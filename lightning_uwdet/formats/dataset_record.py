"""A dataset, once read."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lightning_uwdet.core.errors import UwdetError, closest_match
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.findings import Findings
from lightning_uwdet.formats.image_scan import scan_images
from lightning_uwdet.formats.layout import ALL, SPLIT_NAMES, SPLIT_OF_WORD


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images in named splits.

    Attributes:
        path: The file or folder that it was read from.
        format: `yolo`, `coco` or `voc`.
        class_names: Indexed by class id.
        splits: Those of `train`, `val` and `test` that it has, or `all` alone if its files name no splits.
        findings: The flaws that were mended, and the faults whose images were skipped.
        automatic: Whether the splits were chosen here, and not by the dataset's author.
    """

    path: Path
    format: str
    class_names: tuple[str, ...]
    splits: dict[str, Split]
    findings: Findings
    automatic: bool = False

    def split(self, name: str) -> Split:
        """Return `train`, `val` (or `valid`) or `test`, or for `all` every image once."""
        if found := self.splits.get(SPLIT_OF_WORD.get(name, name)):
            return found
        if name == ALL:
            images = {image.path: image for split in self.splits.values() for image in split.images}
            return self._of([images[path] for path in sorted(images, key=str)])
        choices = list(dict.fromkeys([*self.splits, ALL]))
        hint = "" if name in SPLIT_OF_WORD else closest_match(name, choices)
        raise UwdetError(f"{self.path} has no {name!r} split.{hint} Choose from: {', '.join(choices)}.")

    def regrouped(self, images: Mapping[str, Sequence[LabelledImage]]) -> Self:
        """Return the dataset with these images as its splits."""
        return replace(self, splits={name: self._of(images[name]) for name in SPLIT_NAMES if images.get(name)})

    def fingerprint(self) -> str:
        """Return a digest of the class names, images, labels and splits. It does not depend on where the files lie."""
        digest = hashlib.sha256(json.dumps(self.class_names).encode())
        for name, split in self.splits.items():
            digest.update(name.encode() + scan_images([image.path for image in split.images]).digests.tobytes())
            for image in split.images:
                for boxes in (image.labels, image.ignored):
                    digest.update(len(boxes).to_bytes(4) + boxes.xyxy.tobytes() + boxes.class_ids.tobytes())
        return digest.hexdigest()

    def check_outside(self, output: str | Path | None) -> None:
        """Raise if a verb's `output` folder, by default under `runs`, would lie among the dataset's files."""
        target = Path(output or "runs").expanduser().resolve()
        for folder in {self.path, *(split.images[0].path.parent for split in self.splits.values())}:
            if target.is_relative_to(folder.resolve()):
                raise UwdetError(
                    f"{target} lies inside the dataset, which is never written to. Name another folder with --output, "
                    "or with --trainer.default_root_dir in fit, validate and test."
                )

    def _of(self, images: Sequence[LabelledImage]) -> Split:
        return replace(next(iter(self.splits.values())), images=with_distinct_ids(images))


def with_distinct_ids(images: Iterable[LabelledImage]) -> tuple[LabelledImage, ...]:
    """Return the images with their own ids, or numbered from 0 if those collide, as ids from several files do."""
    images = tuple(images)
    if len({image.image_id for image in images}) == len(images):
        return images
    return tuple(replace(image, image_id=index) for index, image in enumerate(images))
