"""A deployment's frames, boxes and tracks on disk, written and read a little at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.outputs import replace_atomically
from lightning_uwdet.counting.store import Record
from lightning_uwdet.survey.tracking import Track

DELETED = -1
"""The class of a track that a review has rejected."""

# Each file is rows of one of these, and nothing else. They are part of the folder's format.
_ROWS = {
    "frames": np.dtype([("time", "<f8"), ("number", "<i8"), ("size", "<i4", 2), ("boxes", "<i4")]),
    "boxes": np.dtype([("id", "<i8"), ("xyxy", "<f4", 4), ("score", "<f4")]),
    "tracks": np.dtype([("number", "<i8"), ("id", "<i8"), ("class_id", "<i8"), ("first", "<f8"), ("last", "<f8")]),
}
_FRAMES_AT_ONCE = 512


@dataclass(frozen=True)
class SightingWriter:
    """Stores every confident box, because which of them count is known only later."""

    _frames: BinaryIO
    _boxes: BinaryIO
    _tracks: BinaryIO

    def add_frame(self, time: float, number: int, size: tuple[int, int], seen: Detections) -> None:
        """Add the next frame, with what `Tracker.update` returned."""
        boxes = np.empty(len(seen), _ROWS["boxes"])
        boxes["id"], boxes["xyxy"], boxes["score"] = seen.track_ids, seen.xyxy, seen.scores
        self._boxes.write(boxes.tobytes())
        self._frames.write(np.array((time, number, size, len(seen)), _ROWS["frames"]).tobytes())

    def add_track(self, track: Track) -> None:
        """Add a confirmed track that has ended."""
        row = (track.number, track.id, track.class_id, track.first_time, track.last_time)
        self._tracks.write(np.array(row, _ROWS["tracks"]).tobytes())


@dataclass(frozen=True)
class Stretch:
    """Successive frames and the boxes that count in them.

    Attributes:
        frames: Rows with a `time`, a `number` and a `size`.
        boxes: In the order of their frames, with their tracks' numbers and classes.
        frame_rows: For each box, its row in `frames`.
    """

    frames: Array
    boxes: Detections
    frame_rows: Array


@contextmanager
def writing_sightings(folder: Path) -> Iterator[SightingWriter]:
    """Write a record's three files, which are on disk when the block ends."""
    frames, boxes, tracks = (replace_atomically(folder / f"{name}.bin") for name in _ROWS)
    with frames as frame_file, boxes as box_file, tracks as track_file:
        yield SightingWriter(frame_file, box_file, track_file)


def read_tracks(folder: Path, record: Record) -> Array:
    """Return the tracks in the order of their `number`, from 1, with `class_id`, and `first` and `last` times."""
    with (folder / "tracks.bin").open("rb") as file:
        return np.sort(_read_rows(file, "tracks", record.tracks), order="number")


def read_stretches(folder: Path, record: Record, tracks: Array) -> Iterator[Stretch]:
    """Yield all the frames, with the boxes of those `tracks` that are not deleted, under the classes given there."""
    nobody = np.array([(0, np.iinfo(np.int64).max, DELETED, 0, 0)], tracks.dtype)  # where a search ends that finds none
    by_id = np.concatenate([np.sort(tracks, order="id"), nobody])
    with (folder / "frames.bin").open("rb") as frame_file, (folder / "boxes.bin").open("rb") as box_file:
        for done in range(0, record.frames, _FRAMES_AT_ONCE):
            frames = _read_rows(frame_file, "frames", min(_FRAMES_AT_ONCE, record.frames - done))
            boxes = _read_rows(box_file, "boxes", int(frames["boxes"].sum()))
            rows = np.repeat(np.arange(len(frames)), frames["boxes"])
            owners = by_id[np.searchsorted(by_id["id"], boxes["id"])]
            kept = (owners["id"] == boxes["id"]) & (owners["class_id"] != DELETED)
            kept &= frames["time"][rows] >= owners["first"]
            found = Detections(boxes["xyxy"], owners["class_id"], boxes["score"], owners["number"])
            yield Stretch(frames, found[kept], rows[kept])


def _read_rows(file: BinaryIO, kind: str, count: int) -> Array:
    rows = np.fromfile(file, _ROWS[kind], count)
    if len(rows) != count:
        raise UwdetError(f"{file.name} is cut short. Delete its folder, and run the count again.")
    return rows
