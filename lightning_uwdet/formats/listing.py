"""What a format's reader hands over before any image is opened, and the steps that the readers share."""

import io
import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError

MAX_LABEL_BYTES = 16 * 2**20
MAX_CLASSES = 10_000

Row = tuple[float, float, float, float, int, bool, int]
"""Left, top, right, bottom, class id, whether it is a region to ignore, and its number in the label file."""


class LabelError(UwdetError):
    """A label file, or a part of one, that cannot be read. The message holds the cause; the catcher adds the place."""


@dataclass(slots=True)
class Entry:
    """One image and its labels as written.

    Attributes:
        image: The image file.
        source: The file that holds its labels, if there is one.
        rows: Its boxes.
        stated_size: The width and height that `source` gives for the image.
        image_id: The dataset's own id.
        faulty: Whether a fault in its labels has been recorded.
    """

    image: Path
    source: str | Path | None = None
    rows: list[Row] = field(default_factory=list)
    stated_size: tuple[int, int] | None = None
    image_id: int | None = None
    faulty: bool = False


@dataclass(frozen=True)
class Listing:
    """A dataset's labels as written.

    Attributes:
        format: `yolo`, whose coordinates are fractions of the image, or `coco` or `voc`, whose are pixels.
        class_names: Indexed by class id.
        splits: The entries of `train`, `val` and `test`, or of `all` alone if the dataset names no splits.
        category_ids: For each split, the id that its files give each class, where that is not the class id.
    """

    format: str
    class_names: tuple[str, ...]
    splits: dict[str, list[Entry]]
    category_ids: dict[str, tuple[int, ...]] = field(default_factory=dict)


def read_bounded(path: str | Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    """Return a label file's bytes, refusing a file larger than `limit` without reading it."""
    try:
        with io.FileIO(path) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise LabelError(f"the file is larger than the limit of {limit // 2**20} MB.")
            return file.readall()
    except OSError as error:
        raise LabelError(f"the file cannot be opened: {error.strerror}.") from error


def read_lines(path: str | Path) -> list[str]:
    """Return the lines of a label file."""
    try:
        return read_bounded(path).decode().removeprefix("\ufeff").splitlines()
    except UnicodeDecodeError as error:
        raise LabelError("the file is not UTF-8 text; save it as UTF-8.") from error


def read_list(path: Path) -> dict[int, str]:
    """Return the lines that hold something, by number, of a file that a dataset cannot be read without."""
    try:
        return {number: line.strip() for number, line in enumerate(read_lines(path), 1) if line.strip()}
    except LabelError as error:
        raise UwdetError(f"{path}: {error}") from error


def parse_number(value: object) -> float:
    """Return a finite number from text or from a JSON value."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        hint = " Write decimals with a point, and no commas." if isinstance(value, str) and "," in value else ""
        raise LabelError(f"{value!r:.60} is not a number.{hint}") from None
    if not math.isfinite(number):
        raise LabelError(f"{value!r} is not a finite number.")
    return number


def parse_flag(value: object) -> bool:
    """Return the meaning of `iscrowd` or `difficult`, which tools write as numbers or as words."""
    word = str(value).strip().lower()
    if word in ("", "none", "unspecified", "false", "no", "true", "yes"):
        return word in ("true", "yes")
    return parse_number(value) != 0


def parse_size(width: object, height: object) -> tuple[int, int] | None:
    """Return the image size that a label file states, or None where it states none or, as some tools do, zero."""
    size = round(parse_number(width or 0)), round(parse_number(height or 0))
    return size if all(size) else None


def checked_names(names: list[str], source: Path) -> tuple[str, ...]:
    """Return class names, unless they are too many or one is blank or repeated."""
    if not 0 < len(names) <= MAX_CLASSES:
        raise UwdetError(f"{source} names {len(names)} classes; between 1 and {MAX_CLASSES} are needed.")
    first_use: dict[str, int] = {}
    for class_id, name in enumerate(names):
        if not name:
            raise UwdetError(f"{source}: class {class_id} has no name.")
        if first_use.setdefault(name, class_id) != class_id:
            raise UwdetError(f"{source}: classes {first_use[name]} and {class_id} are both named {name!r}.")
    return tuple(names)
