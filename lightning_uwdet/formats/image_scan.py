"""One pass over image files that proves them readable and yields their sizes, digests and thumbnails."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.images import ImageError, decode_image
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.formats.array_cache import NO_STAMP, file_stamp, load_arrays, store_arrays

THUMBNAIL_SIDE = 32

_CACHE = "images-v1"
_RECORD = np.dtype(
    [
        ("stamp", np.uint64, 4),
        ("digest", "V32"),
        ("size", np.int32, 2),
        ("thumbnail", np.uint8, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
    ]
)


@dataclass(frozen=True, eq=False)
class ImageScan:
    """What `scan_images` found, a row for each path.

    Attributes:
        sizes: `(N, 2)` upright width and height.
        digests: `(N,)` SHA-256 of the file.
        thumbnails: `(N, 32, 32)` grey pixels, stretched to a square.
        faults: Why a file cannot be used, by row. Such rows hold zeros.
    """

    sizes: Array
    digests: Array
    thumbnails: Array
    faults: dict[int, str]


def scan_images(paths: Sequence[Path]) -> ImageScan:
    """Decode every image that has not been seen before, at reduced size and in threads.

    The cache is keyed on each file's digest. Hashing is skipped for a file whose `file_stamp` is as it was.
    """
    records = np.zeros(len(paths), _RECORD)
    rows_by_folder: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for row, path in enumerate(paths):
        folder, _, name = str(path).rpartition(os.sep)
        rows_by_folder[folder][row] = name
    faults: dict[int, str] = {}
    progress = tqdm(desc="Checking images", total=len(paths), unit="image", delay=2, leave=False, disable=None)
    pool = ThreadPoolExecutor(min(usable_cores(), 8))
    try:
        for names in rows_by_folder.values():
            cache = _FolderCache(paths[next(iter(names))].parent)
            unseen = cache.fill(records, names, paths)
            progress.update(len(names) - len(unseen))
            for row, outcome in zip(unseen, pool.map(cache.examine, [paths[row] for row in unseen]), strict=True):
                if isinstance(outcome, str):
                    faults[row] = outcome
                else:
                    records[row] = outcome
                progress.update()
            cache.update({names[row]: row for row in unseen if row not in faults}, records)
    finally:
        pool.shutdown(cancel_futures=True)
        progress.close()
    return ImageScan(records["size"], records["digest"], records["thumbnail"], faults)


class _FolderCache:
    """The stored records of one folder's images."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = os.fsencode(folder.resolve())
        stored = load_arrays(_CACHE, self.key)
        self.records = stored.get("records", np.zeros(0, _RECORD))
        self.by_name = {name: index for index, name in enumerate(stored.get("names", np.zeros(0)).tolist())}
        self.by_digest = {digest: index for index, digest in enumerate(self.records["digest"].tolist())}

    def fill(self, records: Array, names: dict[int, str], paths: Sequence[Path]) -> list[int]:
        """Copy the records of unchanged files into their rows, and return the other rows."""
        stamps = [tuple(stamp) for stamp in self.records["stamp"].tolist()]
        known = {row: self.by_name[name] for row, name in names.items() if name in self.by_name}
        unchanged = {row: index for row, index in known.items() if NO_STAMP != stamps[index] == file_stamp(paths[row])}
        records[list(unchanged)] = self.records[list(unchanged.values())]
        return [row for row in names if row not in unchanged]

    def examine(self, path: Path) -> tuple[object, ...] | str:
        """Return a file's record, or the reason why it cannot be used."""
        stamp = file_stamp(path)
        try:
            encoded = path.read_bytes()
            digest = hashlib.sha256(encoded).digest()
            if digest in self.by_digest:
                known = self.records[self.by_digest[digest]]
                return stamp, digest, known["size"], known["thumbnail"]
            image, size = decode_image(encoded, path, at_least=(3 * THUMBNAIL_SIDE, 3 * THUMBNAIL_SIDE))
        except ImageError as error:
            return error.cause
        except OSError as error:
            return f"the image cannot be opened: {error.strerror}."
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        return stamp, digest, size, cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)

    def update(self, rows: dict[str, int], records: Array) -> None:
        """Store the records in these rows under their names, and forget files that are gone."""
        if rows:
            kept = {name: at for name, at in self.by_name.items() if name not in rows and (self.folder / name).exists()}
            merged = np.concatenate([self.records[list(kept.values())], records[list(rows.values())]])
            store_arrays(_CACHE, self.key, {"names": [*kept, *rows], "records": merged})
