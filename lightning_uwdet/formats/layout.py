"""Finding splits, class lists and images from the names that people give their files and folders."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import IMAGE_SUFFIXES, is_image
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
    """Finds the image that a label file means, although its path was written for another folder or machine."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for file in filter(is_image, files):
            self._by_stem[stem_key(file.name)].append(file)

    def find(self, written: str, near: Path, split: str = ALL) -> Path | None:
        """Return the image of that name, whose suffix may differ or be left out.

        Among namesakes, the one wins that agrees longest with the end of `written`, then lies in a folder named for
        `split`, then lies closest to the folder `near`.
        """
        wanted = portable(written)
        stem = name_key(wanted.stem if wanted.suffix.lower() in IMAGE_SUFFIXES else wanted.name)
        candidates = self._by_stem.get(stem, [])
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def fit(image: Path) -> tuple[int, bool, bool, int, int]:
            shared = _shared_start(image.parts, near.parts)
            return (
                _shared_start(image.parent.parts[::-1], wanted.parent.parts[::-1]),
                name_key(image.name) == name_key(wanted.name),
                split in map(split_named, image.parts[shared:-1]),
                shared,
                _shared_start(image.parent.parts[::-1], near.parts[::-1]) + (image.parent == near),
            )

        best, second, *_ = sorted(candidates, key=fit, reverse=True)
        if fit(best) == fit(second):
            raise LabelError(f"{written!r} could be {best} or {second}. Write the path with its folder.")
        return best


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
