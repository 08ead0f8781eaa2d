"""Choosing which frames to analyse, and numbering them."""

import math

from lightning_uwdet.video.times import Window

TOLERANCE = 0.001
"""Seconds. Some containers round times to milliseconds."""

_REMEMBERED_SLOTS = 32


class Sampler:
    """Takes the first frame of each `1 / rate` seconds from the deployment's start, or else every frame.

    Attributes:
        rate: The annotation rate: the window's, unless the video's own is lower.
    """

    def __init__(self, window: Window, own_rate: float) -> None:
        self.rate = min(window.rate or own_rate, own_rate)
        self._window = window
        self._takes_all = self.rate == own_rate
        self._earliest: dict[int, float] = {}
        self._last_number = -1

    def is_wanted(self, time: float) -> bool:
        """Return whether a frame may be taken, for all that the frames asked about so far, in any order, tell."""
        if time < self._window.start - TOLERANCE:
            return False
        if self._takes_all or time >= self._window.stop - TOLERANCE:  # the frame that shows the window to be over
            return True
        slot = self._slot(time)
        self._earliest[slot] = min(time, self._earliest.get(slot, math.inf))
        is_earliest = self._earliest[slot] == time
        if len(self._earliest) > _REMEMBERED_SLOTS:
            del self._earliest[next(iter(self._earliest))]
        return is_earliest

    def take(self, time: float) -> int | None:
        """Return the number of the next frame in order of time, or None if it is not to be analysed."""
        if not self._window.start <= time + TOLERANCE < self._window.stop:
            return None
        number = max(round(time * self.rate), self._last_number + 1) if self._takes_all else self._slot(time)
        if number <= self._last_number:
            return None
        self._last_number = number
        return number

    def _slot(self, time: float) -> int:
        return math.floor((time + TOLERANCE) * self.rate)
