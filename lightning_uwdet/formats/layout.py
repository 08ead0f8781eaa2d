"""Finding splits, class lists and images from the names that people give their files and folders."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import takewhile
from operator import itemgetter
from pathlib import Path, PurePosixPath

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import IMAGE_SUFFIXES
from lightning_uwdet.formats.listing import LabelError, checked_names, read_list

SPLIT_NAMES = ("train", "val", "test")
ALL = "all"
"""The name for every image, whatever its split."""

SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SPLIT_FOLDER = re.compile(
    rf"(?:images[-_ ]?|labels[-_ ]?)?({'|'.join(SPLIT_OF_WORD)})[-_ ]?(?:\d*|set|data|images|labels)", re.IGNORECASE
)
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img1", "frames", "jpegimages")
CLASS_LISTS = ("classes.txt", "classes.names", "obj.names", "labels.txt", "_darknet.labels")


def split_named(name: str) -> str | None:
    """Return the split that a folder's name stands for.

    >>> [split_named(name) for name in ("valid", "Train2017", "test_tank")]
    ['val', 'train', None]
    """
    match = _SPLIT_FOLDER.fullmatch(name)
    return SPLIT_OF_WORD[match[1].lower()] if match else None


def split_of_folder(folder: Path, root: Path) -> str:
    """Return the split of the images in `folder`, by the innermost name that tells, from `root` down; else `all`."""
    root = root.parent if root.name.lower() in IMAGE_FOLDERS else root
    names = (root.name, *folder.relative_to(root).parts) if folder.is_relative_to(root) else ()
    return next(filter(None, map(split_named, reversed(names))), ALL)


def portable(written: str) -> PurePosixPath:
    """Return a path as any system wrote it in a label file."""
    return PurePosixPath(written.strip().replace("\\", "/"))


def name_key(name: str) -> str:
    """Return a name in a form that survives a move between Windows, macOS and Linux."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def stem_key(name: str) -> str:
    """Return what an image's name and its label file's name have in common."""
    return name_key(name.rpartition(".")[0])


def read_class_list(folders: Iterable[Path]) -> tuple[tuple[str, ...], Path] | None:
    """Return the names in the first `classes.txt`, or a file like it, in these folders, and that file."""
    file = next((folder / name for folder in folders for name in CLASS_LISTS if (folder / name).is_file()), None)
    if file is None:
        return None
    lines = read_list(file)
    if lines and max(lines) - min(lines) >= len(lines):
        raise UwdetError(f"{file}: a blank line between the names leaves their ids in doubt. Remove it.")
    return checked_names(list(lines.values()), file), file


class ImageIndex:
    """Finds the image that a label file means, although its path was written for another folder or machine.

    Args:
        root: The dataset's folder.
        images: Those in and below it.
    """

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self._by_stem: defaultdict[str, list[tuple[str, Path]]] = defaultdict(list)
        for file in images:
            folder, _, name = str(file).rpartition(os.sep)
            self._by_stem[stem_key(name)].append((folder, file))
        folders = {folder for namesakes in self._by_stem.values() for folder, _ in namesakes}
        self._split_of = {folder: split_of_folder(Path(folder), root) for folder in folders}
        self._splits = set(self._split_of.values()) - {ALL}
        self._fit = lru_cache(2**16)(self._folder_fit)

    def find(self, written: str, near: Path, split: str = ALL) -> Path | None:
        """Return the image of that name, whose suffix may differ or be left out, for a label file in `near`."""
        written_folder, _, name = written.strip().replace("\\", "/").rpartition("/")
        name = name_key(name)
        stem = stem_key(name) if name[name.rfind(".") :] in IMAGE_SUFFIXES else name
        fits = [
            ((*fit, name_key(image.name) == name), image)
            for folder, image in self._by_stem.get(stem, [])
            if (fit := self._fit(folder, written_folder, str(near), split))
        ]
        best = nlargest(2, fits, key=itemgetter(0))
        if len(best) == 2 and best[0][0] == best[1][0]:
            raise LabelError(f"{written!r} could be {best[0][1]} or {best[1][1]}. Write the path with its folder.")
        return best[0][1] if best else None

    def _folder_fit(self, folder: str, written: str, near: str, split: str) -> tuple[int, ...] | None:
        """Rank a folder as the home of an image. None means that a namesake in it is some other image."""
        parts, near_parts, written_parts = (Path(name_key(path)).parts for path in (folder, near, written))
        agreement = _shared_start(parts[::-1], written_parts[::-1])
        named_in_full = bool(written_parts) and agreement == len(written_parts)
        if split in self._splits and self._split_of[folder] not in (split, ALL) and not named_in_full:
            return None
        expected = os.path.normpath(Path(near, written))
        if expected in self._split_of and not Path(folder).is_relative_to(expected) and not named_in_full:
            return None
        return (
            agreement,
            self._split_of[folder] == split,
            _shared_start(parts, near_parts),
            _shared_start(parts[::-1], near_parts[::-1]),
            parts[-1] in IMAGE_FOLDERS,  # and not, say, a folder of masks
        )


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
