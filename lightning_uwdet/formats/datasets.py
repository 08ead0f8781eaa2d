"""Reading a dataset in whichever supported format it has."""

import logging
import os
from itertools import islice
from pathlib import Path
from typing import Any

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.images import is_image, list_files, list_images
from lightning_uwdet.core.memory import collector_paused
from lightning_uwdet.core.split import Split
from lightning_uwdet.formats.coco import is_coco, load_json, read_coco
from lightning_uwdet.formats.dataset_record import Dataset, with_distinct_ids
from lightning_uwdet.formats.findings import Findings, Flaw
from lightning_uwdet.formats.label_checks import checked_images
from lightning_uwdet.formats.layout import ALL, SPLIT_NAMES, stem_key
from lightning_uwdet.formats.listing import Entry, Listing
from lightning_uwdet.formats.listing_cache import cached_listing
from lightning_uwdet.formats.saved_split import apply_saved_split, read_saved_split
from lightning_uwdet.formats.scenes import GENERATED, generated_dataset
from lightning_uwdet.formats.voc import read_voc
from lightning_uwdet.formats.yolo import read_yolo
from lightning_uwdet.formats.yolo_description import find_description, read_description

__all__ = ["Dataset", "read_dataset"]

logger = logging.getLogger(__name__)

_FORMS = "Give a YOLO data.yaml or folder, a COCO .json file or folder, or a folder of Pascal VOC .xml files."


@collector_paused()
def read_dataset(path: str | Path, *, skip_faulty: bool = False) -> Dataset:
    """Read a dataset with the splits that its files name, and check every label and image.

    Args:
        path: A YOLO `data.yaml` or folder, a COCO file or folder, a Pascal VOC folder, a run's `split.json`, or
            `generated` for the built-in scenes.
        skip_faulty: Leave out the images that have a fault, instead of stopping.

    Raises:
        UwdetError: Listing every fault, with its file, place and cause.
    """
    path = generated_dataset() if str(path) == GENERATED and not Path(path).exists() else existing_path(path, "dataset")
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links keep their names, which tell splits and label folders)
    saved = read_saved_split(path)
    dataset = apply_saved_split(_read(saved.dataset), saved) if saved else _read(path)

    findings = dataset.findings
    if findings.faults and not (skip_faulty and dataset.splits):
        advice = "Mend them, or leave those images out with skip_faulty (`--data.skip_faulty true` in `fit`)."
        raise findings.error(advice if dataset.splits else "No usable image is left.")
    if not dataset.splits:
        raise UwdetError(f"{path} holds no labelled images. {_FORMS}")
    for flaw, count in findings.flaw_counts().items():
        logger.info("Labels: %s: %d.", flaw.value, count)
    if findings.faults:
        logger.warning("Skipped what has a fault (%d in all), such as %s", len(findings.faults), findings.faults[0])
    return dataset


def _read(path: Path) -> Dataset:
    findings = Findings()
    listing = _read_listing(path, findings)
    splits = {}
    for name, entries in _settled_splits(listing, findings).items():
        if images := checked_images(_usable_entries(name, entries, path, findings), listing.format, findings):
            category_ids = listing.category_ids.get(name, tuple(range(len(listing.class_names))))
            splits[name] = Split(with_distinct_ids(images), listing.class_names, category_ids)
    return Dataset(path, listing.format, listing.class_names, splits, findings)


def _settled_splits(listing: Listing, findings: Findings) -> dict[str, list[Entry]]:
    """Order the splits. Beside named ones, the images in none are `train` if there is no other, and else left out."""
    named = {name: listing.splits[name] for name in SPLIT_NAMES if name in listing.splits}
    if not named or ALL not in listing.splits:
        return named or listing.splits
    assigned = {entry.image for entries in named.values() for entry in entries}
    rest = [entry for entry in listing.splits[ALL] if entry.image not in assigned]
    if rest and "train" not in named:
        return {"train": rest, **named}
    for entry in rest:
        findings.flaw(Flaw.IMAGE_IN_NO_SPLIT, entry.image)
    return named


def _read_listing(path: Path, findings: Findings) -> Listing:
    if path.is_dir():
        return _read_folder(path, findings)
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path.parent, read_description(path), findings)
    if path.suffix.lower() != ".json":
        raise UwdetError(f"{path} is not a dataset. {_FORMS}")
    root = path.parent.parent if path.parent.name.lower() in ("annotations", "labels") else path.parent
    images = list_images(root)
    return cached_listing(
        path, images, [str(path)], findings, lambda: read_coco(root, {path: load_json(path)}, images, findings)
    )


def _read_folder(root: Path, findings: Findings) -> Listing:
    if description := find_description(root):
        return read_yolo(root, read_description(description), findings)
    content = [entry for entry in islice(root.glob("[!.]*"), 3) if entry.name != "__MACOSX"]
    if len(content) == 1 and content[0].is_dir() and find_description(content[0]):  # as archives unpack
        return _read_folder(content[0], findings)
    images: list[Path] = []
    others: list[Path] = []
    for file in list_files(root):
        (images if is_image(file) else others).append(file)
    label_files = [str(file) for file in others]
    listing = cached_listing(root, images, label_files, findings, lambda: _coco_or_voc(root, images, others, findings))
    return listing or read_yolo(root, None, findings)


def _coco_or_voc(root: Path, images: list[Path], others: list[Path], findings: Findings) -> Listing | None:
    stems = {stem_key(image.name) for image in images}
    suffixes = {file.suffix.lower() for file in others}
    label_suffixes = {file.suffix.lower() for file in others if stem_key(file.name) in stems}
    json_files = [file for file in others if file.suffix.lower() == ".json" and stem_key(file.name) not in stems]
    if documents := _coco_documents(json_files, other_labels=bool(label_suffixes & {".txt", ".xml"})):
        return read_coco(root, documents, images, findings)
    if ".xml" in label_suffixes or (".xml" in suffixes and ".txt" not in label_suffixes):
        return read_voc(root, images, others, findings)
    return None


def _coco_documents(files: list[Path], *, other_labels: bool) -> dict[Path, Any]:
    """Return the COCO datasets among JSON files. A broken file matters unless labels in another format can be read."""
    documents, errors = {}, []
    # COCO's own release keeps captions and keypoints for the same images beside the boxes.
    for file in [file for file in files if file.name.startswith("instances_")] or files:
        try:
            if is_coco(document := load_json(file)):
                documents[file] = document
        except UwdetError as error:
            errors.append(str(error))
    if errors and (documents or not other_labels):
        raise UwdetError("\n".join(errors))
    return documents


def _usable_entries(split: str, entries: list[Entry], path: Path, findings: Findings) -> list[Entry]:
    """Return each image of a split once, sorted, or nothing if the split has no images or no labels at all."""
    subject = "the dataset" if split == ALL else f"the {split} split"
    if not any(entry.source for entry in entries):
        if entries:
            findings.fault(f"no labels were found for the {len(entries)} images of {subject}.", entries[0].image.parent)
        elif split != "test":
            findings.fault(f"{subject} holds no images.", path)
        return []
    by_path: dict[str, Entry] = {}
    for entry in entries:
        first = by_path.setdefault(str(entry.image), entry)
        if first is entry:
            if entry.source is None:
                findings.flaw(Flaw.IMAGE_WITHOUT_LABEL, entry.image)
        elif [row[:6] for row in first.rows] == [row[:6] for row in entry.rows]:
            findings.flaw(Flaw.IMAGE_LISTED_TWICE, entry.image)
        else:
            findings.fault(
                f"the image is labelled twice, differently: in {first.source} and {entry.source}.", entry.image
            )
            first.faulty = True
    return [by_path[key] for key in sorted(by_path)]
