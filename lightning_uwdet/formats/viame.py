"""VIAME CSV, which DIVE and VIAME read: one row for each box."""

import csv
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path
from typing import Self

import numpy as np

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.formats.tables import clock_time, inert, open_table

_HEADER = (
    "# 1: Detection or Track-id,2: Video or Image Identifier,3: Unique Frame Identifier,"
    "4-7: Img-bbox(TL_x,TL_y,BR_x,BR_y),8: Detection or Length Confidence,9: Target Length (0 or -1 if invalid),"
    "10-11+: Repeated Species,Confidence Pairs or Attributes"
)


class ViameWriter:
    """Writes the boxes of one video, or of one list of images, as they come.

    Args:
        path: The file.
        class_names: Indexed by class id.
        rate: The annotation rate of a video, in frames a second.
    """

    def __init__(self, path: Path, class_names: Sequence[str], rate: float | None = None) -> None:
        # Readers take a field that starts with a bracket for an attribute.
        self._class_names = [f"'{name}" if name.lstrip().startswith("(") else inert(name) for name in class_names]
        self._unused_ids = count()
        self._file = open_table(path)
        self._file.write(f"{_HEADER}\n# metadata{'' if rate is None else f',fps: {rate:.8g}'}\n")
        self._writer = csv.writer(self._file, lineterminator="\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, number: int, where: float | str, detections: Detections) -> None:
        """Add the boxes of frame `number`; `where` is its time or its image's name. Untracked boxes each get an id."""
        place = inert(where) if isinstance(where, str) else clock_time(where, 6)
        tracks = detections.track_ids
        ids = islice(self._unused_ids, len(detections)) if tracks is None else tracks.tolist()
        scores = np.ones(len(detections)) if detections.scores is None else detections.scores.astype(float).round(5)
        boxes = detections.xyxy.round().astype(int).tolist()
        self._writer.writerows(
            (track, place, number, *box, score, -1, self._class_names[class_id], score)
            for track, box, score, class_id in zip(ids, boxes, scores.tolist(), detections.class_ids, strict=True)
        )

    def close(self) -> None:
        """Finish the file."""
        self._file.close()
