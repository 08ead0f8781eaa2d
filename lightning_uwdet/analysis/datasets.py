"""Opening a dataset for training or scoring, with a leak-free validation split where it brings none."""

import logging
from dataclasses import replace
from pathlib import Path

from lightning_uwdet.analysis.resplit import VAL_SHARE, divide_images
from lightning_uwdet.formats.datasets import Dataset, read_dataset
from lightning_uwdet.formats.layout import ALL
from lightning_uwdet.formats.saved_split import write_saved_split

__all__ = ["Dataset", "open_dataset", "save_split"]

logger = logging.getLogger(__name__)


def open_dataset(path: str | Path, *, skip_faulty: bool = False) -> Dataset:
    """Read a dataset as `read_dataset` does, and set a fifth of its training images aside if it has no `val`.

    That split depends on the images and labels alone, so runs with different seeds validate on the same images. A
    dataset that has only held-out splits stays as it is.
    """
    dataset = read_dataset(path, skip_faulty=skip_faulty)
    pool = dataset.splits.get(ALL) or dataset.splits.get("train")
    if pool is None or "val" in dataset.splits or len(pool) < 2:
        return dataset
    divided = divide_images(pool, {"train": 1 - VAL_SHARE, "val": VAL_SHARE})
    logger.info(
        "The dataset has no validation split: %d of %d images are set aside as one.", len(divided["val"]), len(pool)
    )
    kept = {name: split.images for name, split in dataset.splits.items()}
    return replace(dataset.regrouped({**kept, **divided}), automatic=True)


def save_split(dataset: Dataset, folder: Path) -> None:
    """Write an automatic split to `folder/split.json`, which reads back as a dataset. Other splits need no record."""
    if dataset.automatic:
        write_saved_split(dataset, folder / "split.json")
