"""What file names tell about where images came from: one source photo, or one clip."""

import re
from collections.abc import Sequence
from itertools import compress, pairwise
from pathlib import Path

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.formats.layout import IMAGE_FOLDERS, name_key, split_named

_EXPORT_MARK = re.compile(r"(?:[._](?:jpe?g|png|bmp|tiff?|webp))*(?:\.rf\.[0-9a-z]+)?$")
_COPY_MARK = re.compile(
    r"(?:[-_ ]+(?:[hv]?flip(?:ped)?[-_]?(?:h|v|lr|ud)?|mirror(?:ed)?|rot(?:ated?)?[-_]?\d*|aug(?:mented)?[-_]?\d*"
    r"|copy(?: \d+| \(\d+\))?|resized))+$"
)
_CLIP_FRAME = re.compile(
    r"(?:(?P<video>.+[._](?:mp4|mov|avi|mkv|mpg|m4v|mts|webm))(?![a-z]).*\d|(?P<clip>.*?)[-_. ]*frame[-_ ]?\d+)"
)
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_CONTINUITY = 0.35
"""Neighbours in a numbered series whose signatures correlate this well show one scene. Unrelated ones give about 0."""


def source_name(path: Path) -> str:
    """Return a file's stem without the marks that exporting, copying and augmenting add.

    >>> source_name(Path("uwg_g-245__fliph_jpeg_jpg.rf.0df3ef064095e970.jpg"))
    'uwg_g-245'
    """
    return _COPY_MARK.sub("", _EXPORT_MARK.sub("", name_key(path.stem), count=1))


class ImageNames:
    """The names of some images, read for what they tell. Every result has an item for each image."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._names = [source_name(path) for path in paths]
        self._places = [_place_in_series(path, name) for path, name in zip(paths, self._names, strict=True)]

    def time_order(self) -> list[int]:
        """Return the indices sorted by series and then by frame number, whichever split's folder an image lies in."""
        return sorted(range(len(self._paths)), key=self._places.__getitem__)

    def sources(self) -> list[str | None]:
        """Return the name of each image's source photo, or None where the names do not tell.

        Equal plain names, such as `0001.jpg` in two folders, tell nothing: at least one must be marked as derived.
        """
        keys = [f"{_own_folder(path)}/{name}" for path, name in zip(self._paths, self._names, strict=True)]
        marked = [name != name_key(path.stem) for path, name in zip(self._paths, self._names, strict=True)]
        derived = set(compress(keys, marked))
        return [key if key in derived else None for key in keys]

    def clips(self, signatures: Array) -> list[str | None]:
        """Return a name for each image's clip, or None if it does not seem to be a frame.

        A frame is named as one (`dive3_frame_0120`, `GX010042_MP4-17`), or continues the scene of the image numbered
        before it.
        """
        keys = [_named_clip(path, name) for path, name in zip(self._paths, self._names, strict=True)]
        for earlier, later in pairwise([index for index in self.time_order() if keys[index] is None]):
            (series, number), (next_series, next_number) = self._places[earlier], self._places[later]
            follows = series == next_series and number < next_number
            if follows and np.vdot(signatures[earlier], signatures[later]) >= _CONTINUITY:
                keys[earlier] = keys[later] = keys[earlier] or f"from image {earlier}"
        return keys


def _named_clip(path: Path, name: str) -> str | None:
    match = _CLIP_FRAME.fullmatch(name)
    return match and (match["video"] or f"{_own_folder(path)}/{match['clip']}")


def _place_in_series(path: Path, name: str) -> tuple[str, int]:
    match = _NUMBERED.fullmatch(name)
    series, number = (f"{match[1]}#{match[3]}", int(match[2])) if match else (name, 0)
    return f"{_own_folder(path)}/{series}", number


def _own_folder(path: Path) -> str:
    """Return the name of the image's folder, unless it only names a split, across which a clip may be spread."""
    outer, inner = ("", "", *path.parts[:-1])[-2:]
    name = outer if inner.lower() in IMAGE_FOLDERS else inner
    return "" if split_named(name) else name
