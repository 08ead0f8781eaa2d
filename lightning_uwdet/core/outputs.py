"""Creating files and folders without destroying earlier results."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from lightning_uwdet.core.errors import UwdetError


def numbered_folder(parent: str | Path, stem: str) -> Path:
    """Create and return the first of `stem-1`, `stem-2`, ... that does not exist under `parent`."""
    parent = Path(parent).expanduser()
    parent.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(1)
    while True:
        folder = parent / f"{stem}-{next(numbers)}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


def output_folder(output: str | Path | None, verb: str) -> Path:
    """Create the folder for a verb's results: `output`, which must be new or empty, or else `runs/VERB-N`."""
    if output is None:
        return numbered_folder("runs", verb)
    folder = Path(output).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UwdetError(f"output {str(folder)!r} already holds something. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say to which file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def cache_folder(name: str) -> Path:
    """Return a folder for results that can be made again: under `$UWDET_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("UWDET_CACHE") or user_cache_path("lightning-uwdet")) / name
