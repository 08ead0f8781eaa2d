"""MaxN, MeanCount and first arrival, over one stretch of time."""

from dataclasses import dataclass

import numpy as np

from lightning_uwdet.core.arrays import Array


@dataclass(frozen=True)
class ClassCount:
    """What was seen of one class. With no frame to go by, every figure is None, never zero.

    Attributes:
        max_n: The most individuals in one frame.
        max_n_time: The first frame that had so many, or None if the class was not seen.
        mean_count: The mean over the analysed frames, empty ones included.
        first_arrival: The first frame that had any, or None.
    """

    max_n: int | None = None
    max_n_time: float | None = None
    mean_count: float | None = None
    first_arrival: float | None = None


class Tally:
    """Running counts for each of `classes` classes, in memory that does not grow with the frames.

    >>> tally = Tally(2)
    >>> tally.add(np.array([0.0, 0.5, 1.0, 1.5]), np.array([[0, 0], [1, 0], [3, 0], [3, 0]]))
    >>> tally.counts()[0]
    ClassCount(max_n=3, max_n_time=1.0, mean_count=1.75, first_arrival=0.5)

    Attributes:
        frames: How many have been added.
    """

    def __init__(self, classes: int) -> None:
        self.frames = 0
        self._max_n, self._total = np.zeros((2, classes), np.int64)
        self._max_n_time, self._first_arrival = np.zeros((2, classes))

    def add(self, times: Array, counts: Array) -> None:
        """Add the next frames: their `(F,)` times, and the `(F, classes)` individuals in each."""
        if not len(times):
            return
        peak = counts.max(axis=0)
        self._first_arrival = np.where(self._max_n == 0, times[(counts > 0).argmax(axis=0)], self._first_arrival)
        self._max_n_time = np.where(peak > self._max_n, times[counts.argmax(axis=0)], self._max_n_time)
        self._max_n = np.maximum(self._max_n, peak)
        self._total += counts.sum(axis=0)
        self.frames += len(times)

    def counts(self) -> list[ClassCount]:
        """Return the figures so far, by class id."""
        if not self.frames:
            return [ClassCount()] * len(self._max_n)
        columns = (self._max_n, self._max_n_time, self._total / self.frames, self._first_arrival)
        return [
            ClassCount(max_n, peak_time, mean, arrival) if max_n else ClassCount(0, None, 0.0, None)
            for max_n, peak_time, mean, arrival in zip(*(column.tolist() for column in columns), strict=True)
        ]


def individuals_per_frame(frame_rows: Array, class_ids: Array, frames: int, classes: int) -> Array:
    """Return `(frames, classes)` counts, from the frame and the class of each counted box."""
    cells = frame_rows.astype(np.int64) * classes + class_ids.astype(np.int64)
    return np.bincount(cells, minlength=frames * classes).reshape(frames, classes)
