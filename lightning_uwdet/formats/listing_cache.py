"""Remembering parsed labels, so that a second start need not open every label file."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lightning_uwdet.formats.array_cache import NO_STAMP, file_stamp, load_arrays, store_arrays
from lightning_uwdet.formats.findings import Findings, Flaw
from lightning_uwdet.formats.listing import Entry, Listing

_CACHE = "labels-v1"

Parsed = TypeVar("Parsed", bound=Listing | None)


def cached_listing(
    dataset: Path,
    images: Sequence[Path],
    label_files: Sequence[str],
    findings: Findings,
    read: Callable[[], Parsed],
    settings: object = None,
) -> Parsed | Listing:
    """Return `read()`, or what it returned before if nothing that it depends on has changed.

    Args:
        dataset: Names the cache.
        images: The images that `read` may list. Only their paths matter.
        label_files: Every file that `read` may open.
        findings: Where `read` records flaws and faults. Labels with faults are not cached.
        read: Parses the labels.
        settings: Whatever else `read` depends on, as JSON values.
    """
    stamps = list(map(file_stamp, label_files))
    names = [str(image) for image in images]
    state = hashlib.sha256(json.dumps([settings, names, label_files]).encode() + np.array(stamps, np.uint64).tobytes())
    stored = load_arrays(_CACHE, os.fsencode(dataset))
    if stored and stored["state"] == state.hexdigest():
        return _restore(json.loads(stored["listing"].tobytes()), images, findings)

    flaws_before, faults_before = len(findings.flaws), len(findings.faults)
    listing = read()
    if listing is None or NO_STAMP in stamps or len(findings.faults) > faults_before:
        return listing
    index_of = {name: index for index, name in enumerate(names)}
    if all(str(entry.image) in index_of for entries in listing.splits.values() for entry in entries):
        splits = {
            split: [
                (index_of[str(entry.image)], entry.source, entry.rows, entry.stated_size, entry.image_id)
                for entry in entries
            ]
            for split, entries in listing.splits.items()
        }
        flaws = [(flaw.cause, flaw.path, flaw.place) for flaw in findings.flaws[flaws_before:]]
        text = json.dumps([listing.format, listing.class_names, splits, listing.category_ids, flaws], default=str)
        arrays = {"state": state.hexdigest(), "listing": np.frombuffer(text.encode(), np.uint8)}
        store_arrays(_CACHE, os.fsencode(dataset), arrays)
    return listing


def _restore(stored: Any, images: Sequence[Path], findings: Findings) -> Listing:
    format_name, class_names, splits, category_ids, flaws = stored
    for cause, path, place in flaws:
        findings.flaw(Flaw(cause), path, place)
    entries = {
        split: [
            Entry(images[index], source, list(map(tuple, rows)), size and tuple(size), image_id)
            for index, source, rows, size, image_id in records
        ]
        for split, records in splits.items()
    }
    return Listing(format_name, tuple(class_names), entries, {split: tuple(ids) for split, ids in category_ids.items()})
