"""Checking labels against their images, whatever the format: flaws are mended, and faults recorded."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import exif_orientation
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.formats.findings import Findings, Flaw
from lightning_uwdet.formats.image_scan import scan_images
from lightning_uwdet.formats.listing import Entry

_ROW_WORD = {"yolo": "line", "coco": "annotation", "voc": "object"}
_ROUNDING_PIXELS = 0.01
_MAX_OVERHANG = 0.25
"""The share of the image's side by which a box may reach outside it. More points to another coordinate system."""


def checked_images(entries: Sequence[Entry], format_name: str, findings: Findings) -> list[LabelledImage]:
    """Return the entries that have no fault, with their boxes in pixels and mended."""
    scan = scan_images([entry.image for entry in entries])
    sizes = [(width, height) for width, height in scan.sizes.tolist()]
    for index, entry in enumerate(entries):
        if index in scan.faults:
            findings.fault(scan.faults[index], entry.image)
            entry.faulty, entry.rows = True, []
        elif entry.stated_size and entry.stated_size != sizes[index]:
            _reconcile_size(entry, *sizes[index], findings)

    # One table for all images: NumPy's cost for each call would dominate on a few boxes at a time.
    rows = np.array([row for entry in entries for row in entry.rows], float).reshape(-1, 7)
    owners = np.repeat(np.arange(len(entries)), [len(entry.rows) for entry in entries])
    limits = np.tile(scan.sizes[owners], 2)
    if format_name == "yolo":
        rows[:, :4] = rows[:, :4].clip(-1e9, 1e9) * limits
    kept = _mend_boxes(rows, owners, limits, entries, _ROW_WORD[format_name], findings)

    labels = _by_owner(rows, owners, kept & (rows[:, 5] == 0), len(entries))
    ignored = _by_owner(rows, owners, kept & (rows[:, 5] == 1), len(entries))
    return [
        LabelledImage(
            entry.image,
            *sizes[index],
            labels[index],
            index if entry.image_id is None else entry.image_id,
            ignored[index],
        )
        for index, entry in enumerate(entries)
        if not entry.faulty
    ]


def _reconcile_size(entry: Entry, width: int, height: int, findings: Findings) -> None:
    """Turn boxes that were drawn on the pixels as stored, before EXIF rotation. Any other mismatch is a fault."""
    assert entry.source and entry.stated_size
    orientation = exif_orientation(entry.image) if entry.stated_size == (height, width) else 1
    if orientation not in (5, 6, 7, 8):
        stated = "x".join(map(str, entry.stated_size))
        findings.fault(f"it gives {entry.image.name} as {stated}, but the image is {width}x{height}.", entry.source)
        entry.faulty, entry.rows = True, []
        return
    findings.flaw(Flaw.LABELS_NOT_UPRIGHT, entry.image)
    for index, (top, left, bottom, right, *_) in enumerate(entry.rows):  # all four orientations swap the axes
        if orientation in (6, 7):
            left, right = width - right, width - left
        if orientation in (7, 8):
            top, bottom = height - bottom, height - top
        entry.rows[index] = (left, top, right, bottom, *entry.rows[index][4:])


def _mend_boxes(
    rows: Array, owners: Array, limits: Array, entries: Sequence[Entry], row_word: str, findings: Findings
) -> Array:
    """Clip the boxes in `rows`, mark the entries that have a faulty one, and return which rows to keep."""
    clipped = rows[:, :4].clip(0, limits)
    overhang = np.abs(rows[:, :4] - clipped)
    sides = rows[:, 2:4] - rows[:, :2]
    backwards = (sides < 0).any(axis=1)
    far_outside = (overhang > _MAX_OVERHANG * limits).any(axis=1) & ~backwards
    # Fractions in a format of pixels would pass for specks in the corner.
    fractions = ((rows[:, :2] < 1) & (sides > 0) & (sides < 1)).all(axis=1) & (row_word != "line")
    sound = ~(backwards | far_outside | fractions)
    empty = sound & (clipped[:, 2:] - clipped[:, :2] < _ROUNDING_PIXELS).any(axis=1)
    repeated = sound & ~empty
    repeated[np.unique(np.column_stack([owners, clipped.round(2), rows[:, 4:6]]), axis=0, return_index=True)[1]] = False
    kept = sound & ~empty & ~repeated

    problems = {
        "the box has a negative width or height.": backwards,
        "the box lies far outside the image.": far_outside,
        "the box looks like fractions of the image, but this format counts pixels.": fractions & ~far_outside,
        Flaw.EMPTY_BOX: empty,
        Flaw.DUPLICATE_BOX: repeated,
        Flaw.BOX_OUTSIDE: kept & (overhang > _ROUNDING_PIXELS).any(axis=1),
    }
    for problem, affected in problems.items():
        for owner, number in zip(owners[affected].tolist(), rows[affected, 6].tolist(), strict=True):
            entry, place = entries[owner], f"{row_word} {number:.0f}"
            if isinstance(problem, Flaw):
                findings.flaw(problem, entry.source or entry.image, place)
            else:
                findings.fault(problem, entry.source or entry.image, place)
                entry.faulty = True
    rows[:, :4] = clipped
    return kept


def _by_owner(rows: Array, owners: Array, chosen: Array, count: int) -> list[Detections]:
    xyxy, class_ids = rows[chosen, :4].astype(np.float32), rows[chosen, 4].astype(np.int64)
    bounds = np.searchsorted(owners[chosen], np.arange(count + 1)).tolist()
    nothing = Detections.empty()
    return [
        Detections(xyxy[start:end], class_ids[start:end]) if end > start else nothing for start, end in pairwise(bounds)
    ]
