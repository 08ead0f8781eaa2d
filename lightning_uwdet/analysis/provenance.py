"""What file names tell about where images came from: one source photo, or one clip."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.formats.layout import name_key, split_named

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


def time_order(paths: Sequence[Path]) -> list[int]:
    """Return the indices that sort images by series and then by frame number, whichever split's folder they lie in."""
    places = [_place_in_series(path, source_name(path)) for path in paths]
    return sorted(range(len(paths)), key=places.__getitem__)


def source_keys(paths: Sequence[Path]) -> list[str | None]:
    """Return for each image the name of its source photo, or None where the names do not tell.

    Equal plain names, such as `0001.jpg` in two folders, tell nothing: at least one must be marked as derived.
    """
    names = [source_name(path) for path in paths]
    derived = {name for name, path in zip(names, paths, strict=True) if name != name_key(path.stem)}
    return [name if name in derived else None for name in names]


def clip_keys(paths: Sequence[Path], signatures: Array) -> list[str | None]:
    """Return for each image the name of its clip, or None if it does not seem to be a frame.

    A frame is named as one (`dive3_frame_0120`, `GX010042_MP4-17`), or continues the scene of the image numbered
    before it.
    """
    names = [source_name(path) for path in paths]
    keys = [_named_clip(path, name) for path, name in zip(paths, names, strict=True)]
    places = [_place_in_series(path, name) for path, name in zip(paths, names, strict=True)]
    unnamed = sorted((index for index, key in enumerate(keys) if key is None), key=places.__getitem__)
    for earlier, later in pairwise(unnamed):
        follows = places[earlier][0] == places[later][0] and places[earlier][1] < places[later][1]
        if follows and np.vdot(signatures[earlier], signatures[later]) >= _CONTINUITY:
            keys[earlier] = keys[later] = keys[earlier] or f"from {paths[earlier]}"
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
    name = outer if inner.lower() in ("images", "img", "img1", "frames") else inner
    return "" if split_named(name) else name
