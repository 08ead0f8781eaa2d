"""Datasets in YOLO's format: pairing images with label files, in any of the usual layouts."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import yaml

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import IMAGE_SUFFIXES, list_images
from lightning_uwdet.core.split import Split
from lightning_uwdet.formats.findings import Findings, Flaw
from lightning_uwdet.formats.layout import (
    ALL,
    CLASS_LISTS,
    IMAGE_FOLDERS,
    ImageIndex,
    portable,
    read_class_list,
    split_named,
    split_of_folder,
    stem_key,
)
from lightning_uwdet.formats.listing import Entry, LabelError, Listing, read_list
from lightning_uwdet.formats.listing_cache import cached_listing
from lightning_uwdet.formats.yolo_description import Description, find_description, read_class_names
from lightning_uwdet.formats.yolo_labels import format_labels, read_labels

logger = logging.getLogger(__name__)

_LABEL_FOLDERS = ("labels", "Labels", "label", "annotations")


def read_yolo(root: Path, description: Description | None, findings: Findings) -> Listing:
    """Read the dataset in the folder `root`. What its `data.yaml` does not say is found from the files' names."""
    description = description or Description(None, {}, keypoints=False)
    label_folders = _LabelFolders()
    sources = description.sources or _list_files_in(root)
    if sources:
        images = {split: _images_of(paths, root, split, findings) for split, paths in sources.items()}
    else:
        images = _discover_images(root, label_folders)
    labels = {split: list(map(label_folders.label_of, paths)) for split, paths in images.items()}
    names = description.class_names or _nearby_names(root, label_folders.in_use())
    for orphan in label_folders.orphans():
        findings.flaw(Flaw.LABEL_WITHOUT_IMAGE, orphan)

    def read_entry(image: Path, source: str | None) -> Entry:
        if source is None:
            return Entry(image)
        return read_labels(image, source, len(names) if names else None, findings, keypoints=description.keypoints)

    def read() -> Listing:
        splits = {split: list(map(read_entry, images[split], labels[split])) for split in images}
        return Listing("yolo", names or _numbered_names(splits), splits)

    label_files = list(filter(None, chain(*labels.values())))
    settings = (names, description.keypoints, labels)
    listing = cached_listing(root, list(chain(*images.values())), label_files, findings, read, settings)
    if label_files and not names:
        logger.warning("No data.yaml or classes.txt names the classes, so they are named by their numbers.")
    return listing


def write_yolo(folder: Path, splits: Mapping[str, Split]) -> Path:
    """Write label files and `data.yaml` for images that lie in `folder/SPLIT/images`, and return the latter."""
    for name, split in splits.items():
        (folder / name / "labels").mkdir()
        for image in split.images:
            (folder / name / "labels" / f"{image.path.stem}.txt").write_text(format_labels(image))
    description = {name: f"{name}/images" for name in splits} | {"names": list(next(iter(splits.values())).class_names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(description, allow_unicode=True, sort_keys=False), "utf-8")
    return folder / "data.yaml"


class _LabelFolders:
    """Finds, once for each folder of images, the folder that holds their labels."""

    def __init__(self) -> None:
        self._labels_in = cache(lambda place: _names_by_stem(place, {".txt"}))
        self._place_for: dict[str, str] = {}
        self._image_stems: defaultdict[str, set[str]] = defaultdict(set)

    def label_of(self, image: Path) -> str | None:
        """Return an image's label file, if it has one, as a string: making a Path costs as much as reading it."""
        folder, _, name = str(image).rpartition(os.sep)
        if folder not in self._place_for:
            stems = set(_names_by_stem(image.parent, IMAGE_SUFFIXES))
            places = dict.fromkeys(map(str, _label_places(image.parent)))
            self._place_for[folder] = max(places, key=lambda place: len(self._labels_in(place).keys() & stems))
            self._image_stems[self._place_for[folder]] |= stems
        label = self._labels_in(self._place_for[folder]).get(stem_key(name))
        return label and self._place_for[folder] + os.sep + label

    def in_use(self) -> list[Path]:
        """Return the label folders found so far."""
        return list(map(Path, self._image_stems))

    def orphans(self) -> list[Path]:
        """Return the label files in those folders that no image is named like."""
        return [
            Path(place, name)
            for place, stems in self._image_stems.items()
            for stem, name in sorted(item for item in self._labels_in(place).items() if item[0] not in stems)
            if name not in CLASS_LISTS and not stem.startswith(("readme", "license")) and not split_named(stem)
        ]


def _label_places(images: Path) -> Iterator[Path]:
    yield images
    for name in _LABEL_FOLDERS:
        # Innermost first: a folder further up may be called `images` for reasons of its own.
        for index in reversed(range(1, len(images.parts))):
            if images.parts[index].lower() in IMAGE_FOLDERS:
                yield Path(*images.parts[:index], name, *images.parts[index + 1 :])
        yield from (images / name, images.parent / name / images.name)
        yield images.parent / images.name.replace("images", name)
        if not split_named(images.name):  # beside a split's folder, they may be another split's, numbered alike
            yield images.parent / name


def _names_by_stem(folder: str | Path, suffixes: frozenset[str] | set[str]) -> dict[str, str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []  # noqa: PTH112, PTH208 (faster, and never raises)
    return {stem_key(name): name for name in names if name[0] != "." and name[name.rfind(".") :].lower() in suffixes}


def _list_files_in(root: Path) -> dict[str, list[Path]]:
    """Return Darknet's `train.txt` and its like, unless such a file is the label of an image of that name."""
    files = [file for file in root.glob("*.txt") if split_named(file.stem)]
    images = _names_by_stem(root, IMAGE_SUFFIXES) if files else {}
    return {str(split_named(file.stem)): [file] for file in sorted(files) if stem_key(file.name) not in images}


def _images_of(sources: Sequence[Path], root: Path, split: str, findings: Findings) -> list[Path]:
    index = cache(lambda: ImageIndex(root, list_images(root)))
    images = []
    for source in sources:
        if source.is_dir():
            images += list_images(source)
            continue
        if source.suffix.lower() != ".txt":
            raise UwdetError(f"the {split} split, {source}, is neither a folder nor a .txt list of images.")
        for number, line in read_list(source).items():
            written = Path(os.path.normpath(source.parent / portable(line)))
            try:
                image = written if os.path.isfile(written) else index().find(line, source.parent, split)  # noqa: PTH113
                if image is None:
                    raise LabelError(f"the image {line!r} does not exist.")
                images.append(image)
            except LabelError as error:
                findings.fault(str(error), source, f"line {number}")
    return images


def _discover_images(root: Path, label_folders: _LabelFolders) -> dict[str, list[Path]]:
    by_folder: defaultdict[Path, list[Path]] = defaultdict(list)
    for image in list_images(root):
        by_folder[image.parent].append(image)
    splits: defaultdict[str, list[Path]] = defaultdict(list)
    for folder, images in by_folder.items():
        split = split_of_folder(folder, root)
        # Any other folder without a single label holds something else, such as figures or a run's pictures.
        meant_as_data = split != ALL or any(name.lower() in IMAGE_FOLDERS for name in folder.relative_to(root).parts)
        if meant_as_data or any(map(label_folders.label_of, images)):
            splits[split] += images
    return splits


def _nearby_names(root: Path, label_folders: list[Path]) -> tuple[str, ...] | None:
    # Given one split's folder, the names lie above it.
    above = [root]
    while len(above) < 3 and (split_named(above[-1].name) or above[-1].name.lower() in IMAGE_FOLDERS):
        above.append(above[-1].parent)
    if listed := read_class_list([root, *label_folders, *(folder.parent for folder in label_folders), *above]):
        return listed[0]
    description = next(filter(None, map(find_description, above[1:])), None)
    return read_class_names(description) if description else None


def _numbered_names(splits: dict[str, list[Entry]]) -> tuple[str, ...]:
    class_ids = {row[4] for entries in splits.values() for entry in entries for row in entry.rows}
    return tuple(map(str, range(max(class_ids, default=0) + 1)))
