"""Arrays that are slow to compute, kept outside the dataset. A missing, damaged or unwritable cache only costs time."""

import hashlib
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.outputs import cache_folder, replace_atomically

logger = logging.getLogger(__name__)

NO_STAMP = (0, 0, 0, 0)
# A file changed this recently could change again within the same tick of a coarse file-system clock.
_SETTLED_NS = 2 * 10**9


def file_stamp(path: str | Path) -> tuple[int, int, int, int]:
    """Return numbers that differ after any edit of the file, or `NO_STAMP` if only its content can tell.

    They include the time of change, which unlike the time of modification no program can put back.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:
        return NO_STAMP
    # Windows reports the time of creation in its place.
    if os.name == "nt" or time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
        return NO_STAMP
    return status.st_ino % 2**64, status.st_size, status.st_mtime_ns % 2**64, status.st_ctime_ns % 2**64


def load_arrays(kind: str, key: bytes) -> dict[str, Array]:
    """Return what `store_arrays` stored under this kind and key, or nothing."""
    try:
        with _file(kind, key).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)  # reading an array checks its CRC
    except Exception as error:  # a damaged archive raises almost any type
        logger.debug("No usable cache of %s: %s", kind, error)
        return {}


def store_arrays(kind: str, key: bytes, arrays: Mapping[str, Any]) -> None:
    """Store named arrays. `kind` names a folder, and changes whenever the arrays' meaning does."""
    path = _file(kind, key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as file:
            np.savez(file, **arrays)
    except OSError as error:
        logger.debug("Cannot cache %s: %s", kind, error)


def _file(kind: str, key: bytes) -> Path:
    return cache_folder(kind) / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
