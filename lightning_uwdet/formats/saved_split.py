"""`split.json`: which of a dataset's images a run trained and validated on."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.formats.coco import load_json
from lightning_uwdet.formats.dataset_record import Dataset
from lightning_uwdet.formats.findings import Flaw
from lightning_uwdet.formats.layout import ALL, SPLIT_NAMES
from lightning_uwdet.formats.listing import MAX_LABEL_BYTES

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SavedSplit:
    """The content of the file `path`: a dataset's location, and for each split its images' paths within it."""

    path: Path
    dataset: Path
    splits: dict[str, list[str]]


def write_saved_split(dataset: Dataset, path: Path) -> None:
    """Write the dataset's location and, relative to it, the images of each split."""
    splits = {
        name: [_relative(image.path, dataset) for image in split.images] for name, split in dataset.splits.items()
    }
    saved = {"format_version": FORMAT_VERSION, "dataset": str(dataset.path), "splits": splits}
    path.write_text(json.dumps(saved, indent=1))


def read_saved_split(path: Path) -> SavedSplit | None:
    """Read a saved split, or return None if `path` is something else."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    with path.open("rb") as file:  # a large COCO file is not parsed just to find that it is one
        saved = load_json(path) if b'"format_version"' in file.read(MAX_LABEL_BYTES) else None
    if not (isinstance(saved, dict) and {"format_version", "splits"} <= saved.keys()):
        return None
    if saved["format_version"] != FORMAT_VERSION:
        raise UwdetError(
            f"{path} has format version {saved['format_version']}, and this release reads version {FORMAT_VERSION}."
        )
    splits = saved["splits"]
    well_formed = isinstance(splits, dict) and all(
        name in SPLIT_NAMES and isinstance(images, list) and all(isinstance(image, str) for image in images)
        for name, images in splits.items()
    )
    if not well_formed or not isinstance(saved.get("dataset"), str):
        raise UwdetError(f"{path} needs a path under dataset, and under splits lists of images for train, val or test.")
    return SavedSplit(path, existing_path(path.parent / saved["dataset"], f"{path}: the dataset"), splits)


def apply_saved_split(dataset: Dataset, saved: SavedSplit) -> Dataset:
    """Divide `dataset` as saved. An image that has gone since is a fault, and a new one is left out."""
    images = {_relative(image.path, dataset): image for image in dataset.split(ALL).images}
    listed = {name for names in saved.splits.values() for name in names}
    for name in sorted(listed - images.keys()):
        dataset.findings.fault(f"the image {name!r} is no longer a usable part of the dataset.", saved.path)
    for name in sorted(images.keys() - listed):
        dataset.findings.flaw(Flaw.IMAGE_IN_NO_SPLIT, images[name].path)
    splits = {split: [images[name] for name in names if name in images] for split, names in saved.splits.items()}
    return replace(dataset.regrouped(splits), automatic=True)


def _relative(image: Path, dataset: Dataset) -> str:
    folder = dataset.path.parent if dataset.path.suffix and dataset.path.is_file() else dataset.path
    return os.path.relpath(image, folder).replace(os.sep, "/")
