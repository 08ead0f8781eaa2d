"""MOTChallenge text files, in which frames, ids and pixels start at 1."""

from typing import TextIO

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections


def write_mot_rows(file: TextIO, frame_numbers: Array, boxes: Detections) -> None:
    """Add tracked boxes, each with the number of its frame, counted from 0."""
    assert boxes.track_ids is not None and boxes.scores is not None
    columns = (frame_numbers, boxes.track_ids, to_xywh(boxes.xyxy), boxes.scores)
    file.writelines(
        f"{number + 1},{track},{left + 1:.2f},{top + 1:.2f},{width:.2f},{height:.2f},{score:.4f},-1,-1,-1\n"
        for number, track, (left, top, width, height), score in zip(*(part.tolist() for part in columns), strict=True)
    )
