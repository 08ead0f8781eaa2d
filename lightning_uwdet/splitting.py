"""Writing a copy of a dataset with leak-free splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uwdet.analysis.grouping import group_images
from lightning_uwdet.analysis.resplit import VAL_SHARE, divide_images
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.formats.dataset_writer import write_dataset
from lightning_uwdet.formats.datasets import Dataset, read_dataset
from lightning_uwdet.formats.layout import ALL
from lightning_uwdet.formats.tables import Table


@dataclass(frozen=True, eq=False)
class NewDataset:
    """What `split` wrote.

    Attributes:
        path: What to give as the dataset from now on.
        dataset: The new splits.
        dropped: The original images that were left out as leaks.
    """

    path: Path
    dataset: Dataset
    dropped: list[Path]

    def to_dict(self) -> dict[str, Any]:
        """Return the path and the counts as JSON values."""
        splits = {
            name: {"images": len(split), "boxes": sum(len(image.labels) for image in split.images)}
            for name, split in self.dataset.splits.items()
        }
        return {"path": str(self.path), "format": self.dataset.format, "splits": splits, "dropped": len(self.dropped)}

    def table(self) -> str:
        """Return the counts for a terminal."""
        rows = [(name, *counts.values()) for name, counts in self.to_dict()["splits"].items()]
        return Table(("split", "images", "boxes"), rows).text()


def split(
    data: str | Path,
    output: str | Path | None = None,
    *,
    keep_splits: bool = False,
    val_share: float | None = None,
    test_share: float | None = None,
    seed: int = 0,
    skip_faulty: bool = False,
) -> NewDataset:
    """Write a copy of a dataset in which no group of related images crosses splits.

    Args:
        data: A YOLO data.yaml or folder, a COCO file or folder, or a Pascal VOC folder.
        output: A new or empty folder. By default, the next runs/split-N.
        keep_splits: Keep the dataset's splits, and drop each held-out image that is related to an earlier split's.
            Otherwise all images are dealt anew, with the classes balanced.
        val_share: The share of the images for validation. By default the dataset's own, or else 0.2.
        test_share: The share of the images for the test. By default the dataset's own, or else 0.
        seed: Picks one of the many balanced divisions.
        skip_faulty: Leave out images that have a fault, instead of stopping.
    """
    if keep_splits and (val_share, test_share) != (None, None):
        raise UwdetError("keep_splits keeps the dataset's own shares. Leave out val_share and test_share.")
    check_range("seed", seed, 0)
    dataset = read_dataset(data, skip_faulty=skip_faulty)
    dataset.check_outside(output)
    pool = dataset.split(ALL)
    if keep_splits:
        divided = dataset.regrouped(_without_leaks(dataset))
    else:
        divided = dataset.regrouped(divide_images(pool, _shares(dataset, val_share, test_share), seed))
    kept = {image.path for part in divided.splits.values() for image in part.images}
    written = write_dataset(divided, output_folder(output, "split"))
    return NewDataset(written.path, written, [image.path for image in pool.images if image.path not in kept])


def _shares(dataset: Dataset, val_share: float | None, test_share: float | None) -> dict[str, float]:
    total = sum(map(len, dataset.splits.values()))
    own = {name: len(part) / total for name, part in dataset.splits.items()} if "train" in dataset.splits else {}
    test = own.get("test", 0) if test_share is None else test_share
    val = own.get("val", VAL_SHARE * (1 - test)) if val_share is None else val_share
    check_range("test_share", test, 0, 1)
    check_range("val_share", val, 0, 1)
    if val + test >= 1:
        raise UwdetError(f"val_share {val:g} and test_share {test:g} leave nothing to train on.")
    return {name: share for name, share in (("train", 1 - val - test), ("val", val), ("test", test)) if share}


def _without_leaks(dataset: Dataset) -> dict[str, list[LabelledImage]]:
    """Keep each group of related images only in the first split that has any of it."""
    if len(dataset.splits) < 2:
        raise UwdetError(
            f"{dataset.path} is not divided into splits, so there are none to keep. Leave out keep_splits."
        )
    groups = group_images([image for part in dataset.splits.values() for image in part.images]).related
    kept, start = {}, 0
    for name, part in dataset.splits.items():
        # A group's number is the index of its first image.
        kept[name] = [part.images[index] for index in np.flatnonzero(groups[start : start + len(part)] >= start)]
        if not kept[name]:
            raise UwdetError(
                f"every {name} image is related to an earlier split's. Leave out keep_splits to deal anew."
            )
        start += len(part)
    return kept
