"""YOLO's label files: a row for each object, in fractions of the image."""

from pathlib import Path

from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.formats.findings import Findings
from lightning_uwdet.formats.listing import MAX_CLASSES, Entry, LabelError, Row, parse_number, read_lines

_LARGEST_FRACTION = 1.5


def read_labels(image: Path, source: str, class_count: int | None, findings: Findings, *, keypoints: bool) -> Entry:
    """Read the label file `source`, recording every fault in it. `class_count` is None if no file names the classes."""
    entry = Entry(image, source)
    faults_before = len(findings.faults)
    try:
        lines = read_lines(source)
    except LabelError as error:
        lines = []
        findings.fault(str(error), source)
    for number, line in enumerate(lines, 1):
        if words := line.split():
            try:
                entry.rows.append(parse_row(words[:5] if keypoints else words, number, class_count))
            except LabelError as error:
                findings.fault(str(error), source, f"line {number}")
    entry.faulty = len(findings.faults) > faults_before
    return entry


def parse_row(words: list[str], number: int, class_count: int | None) -> Row:
    """Parse a class followed by a box's centre and size, or by a polygon's points.

    >>> parse_row("1.0 0.5 0.5 0.25 0.5".split(), 1, 2)[:5]
    (0.375, 0.25, 0.625, 0.75, 1)
    >>> parse_row("0 0.1 0.2 0.4 0.2 0.3 0.9".split(), 1, 2)[:5]
    (0.1, 0.2, 0.4, 0.9, 0)
    """
    class_id, *values = map(parse_number, words)
    if len(values) < 4 or len(values) % 2:
        raise LabelError(
            f"{len(words)} values, but a row has 5 (class, x, y, width, height) or a class and x, y pairs."
        )
    if not (class_id.is_integer() and 0 <= class_id < (class_count or MAX_CLASSES)):
        known = f"; the dataset names {class_count} classes (0 to {class_count - 1})" if class_count else ""
        raise LabelError(f"class {words[0]} does not exist{known}.")
    if max(values) > _LARGEST_FRACTION:
        raise LabelError(f"{max(values):g} looks like pixels, but coordinates are fractions of the image, from 0 to 1.")
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), int(class_id), False, number
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, int(class_id), False, number


def format_labels(image: LabelledImage) -> str:
    """Return the text of an image's label file."""
    corners = image.labels.xyxy.reshape(-1, 2, 2) / (image.width, image.height)
    rows = zip(image.labels.class_ids, corners.mean(axis=1), corners[:, 1] - corners[:, 0], strict=True)
    return "".join(f"{class_id} {x:.8f} {y:.8f} {w:.8f} {h:.8f}\n" for class_id, (x, y), (w, h) in rows)
