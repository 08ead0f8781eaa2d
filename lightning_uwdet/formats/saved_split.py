"""`split.json`: which of a dataset's images a run trained and validated on."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.formats.dataset_record import Dataset
from lightning_uwdet.formats.findings import Flaw
from lightning_uwdet.formats.layout import ALL, SPLIT_NAMES

FORMAT_VERSION = 1


def write_saved_split(dataset: Dataset, path: Path) -> None:
    """Write the dataset's location and, relative to it, the images of each split."""
    splits = {
        name: [_relative(image.path, dataset) for image in split.images] for name, split in dataset.splits.items()
    }
    saved = {"format_version": FORMAT_VERSION, "dataset": str(dataset.path), "splits": splits}
    path.write_text(json.dumps(saved, indent=1))


def is_saved_split(document: Any) -> bool:
    """Return whether parsed JSON is meant as a saved split."""
    return isinstance(document, dict) and "format_version" in document and "splits" in document


def saved_dataset_path(saved: dict[str, Any], path: Path) -> Path:
    """Check the content of the saved split at `path`, and return the dataset that it divides."""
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
    return existing_path(path.parent / saved["dataset"], f"{path}: the dataset")


def apply_saved_split(dataset: Dataset, saved: dict[str, Any], path: Path) -> Dataset:
    """Divide `dataset` as saved. An image that has gone since is a fault, and a new one is left out."""
    images = {_relative(image.path, dataset): image for image in dataset.split(ALL).images}
    listed = {name for names in saved["splits"].values() for name in names}
    for name in sorted(listed - images.keys()):
        dataset.findings.fault(f"the image {name!r} is no longer a usable part of the dataset.", path)
    for name in sorted(images.keys() - listed):
        dataset.findings.flaw(Flaw.IMAGE_IN_NO_SPLIT, images[name].path)
    splits = {split: [images[name] for name in names if name in images] for split, names in saved["splits"].items()}
    return replace(dataset.regrouped(splits), automatic=True)


def _relative(image: Path, dataset: Dataset) -> str:
    folder = dataset.path.parent if dataset.path.suffix and dataset.path.is_file() else dataset.path
    return os.path.relpath(image, folder).replace(os.sep, "/")
