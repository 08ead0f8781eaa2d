"""Counting a live camera, one window of time after another."""

from dataclasses import dataclass

import numpy as np

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.survey.tallies import ClassCount, Tally, individuals_per_frame
from lightning_uwdet.survey.tracking import MAX_GAP, Track, Tracker


@dataclass(frozen=True)
class WindowCounts:
    """One window of one camera.

    Attributes:
        frames: How many were analysed. With none, every count is None.
        counts: By class id.
        tracks: How many confirmed tracks were seen, by class id. That is not the number of animals.
    """

    frames: int
    counts: list[ClassCount]
    tracks: list[int]


class LiveCounter:
    """Tracks one camera and counts each window when it closes. Only the open window is in memory.

    Tracks run on from one window into the next. An object that first appears in a window's last frame is not yet
    confirmed when that window closes, and so counts only in the next.

    Args:
        classes: How many the model has.
        threshold: The score from which a box counts; see `counting_threshold` and `weak_threshold`.
        rate: The frames a second.
        max_gap: The seconds for which an object may be out of sight and keep its track.
    """

    def __init__(self, classes: int, threshold: float, *, rate: float | None = None, max_gap: float = MAX_GAP) -> None:
        self._classes = classes
        self._tracker = Tracker(threshold, rate=rate, max_gap=max_gap)
        self._times: list[float] = []
        self._boxes: list[tuple[int, Track]] = []

    def update(self, detections: Detections, time: float) -> Detections:
        """Take in a frame, at `time` seconds, and return its confident boxes with their track ids, for drawing."""
        seen = self._tracker.update(detections, time)
        assert seen.track_ids is not None
        self._boxes += [(len(self._times), self._tracker.live[track_id]) for track_id in seen.track_ids.tolist()]
        self._times.append(time)
        return seen

    def counts(self) -> WindowCounts:
        """Return the open window's counts so far."""
        counted = [(row, track) for row, track in self._boxes if track.counts_at(self._times[row])]
        class_of = {track: track.class_id for _, track in counted}
        rows, class_ids = np.array([(row, class_of[track]) for row, track in counted], np.int64).reshape(-1, 2).T
        tally = Tally(self._classes)
        tally.add(np.array(self._times), individuals_per_frame(rows, class_ids, len(self._times), self._classes))
        tracks = np.bincount(np.array(list(class_of.values()), np.int64), minlength=self._classes)
        return WindowCounts(tally.frames, tally.counts(), tracks.tolist())

    def close_window(self) -> WindowCounts:
        """Return the open window's counts, and start the next."""
        counts = self.counts()
        self._times, self._boxes = [], []
        return counts
