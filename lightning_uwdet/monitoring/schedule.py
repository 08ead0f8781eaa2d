"""Windows and turns. They are timed by the monotonic clock, and only labelled by the wall clock, which may step."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.monitoring.settings import Cage

_SMALLEST_STEP_MS = 1000
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Window:
    """A stretch of time, in milliseconds from 1970.

    Attributes:
        start_ms: Its start.
        end_ms: Its end.
        offset_ms: How far the wall clock is ahead of the monotonic one.
        cages: Those whose turn it is.
    """

    start_ms: int
    end_ms: int
    offset_ms: int
    cages: frozenset[str]

    @property
    def start(self) -> float:
        """By `time.monotonic`."""
        return (self.start_ms - self.offset_ms) / 1000

    @property
    def end(self) -> float:
        """By `time.monotonic`."""
        return (self.end_ms - self.offset_ms) / 1000

    def label(self, moment: float) -> datetime:
        """Return the wall clock's time for a reading of `time.monotonic`."""
        return to_datetime(round(1000 * moment) + self.offset_ms)


class Schedule:
    """Whose turn it is. That follows from the time of day alone, so a monitor that restarts often starves no cage.

    Args:
        cages: Neighbours in the list share a turn, as far as `max_streams` allows.
        max_streams: The most cameras to analyse at once.
        window_seconds: The length of a window.
        turn_seconds: The length of a turn.
    """

    def __init__(self, cages: Sequence[Cage], max_streams: int, window_seconds: float, turn_seconds: float) -> None:
        self._window_ms, self._turn_ms = round(1000 * window_seconds), round(1000 * turn_seconds)
        if self._turn_ms % self._window_ms:
            raise UwdetError(
                f"turn_seconds must be a whole number of windows of {window_seconds:g} s, not {turn_seconds:g}. "
                f"Closest match: {round(turn_seconds / window_seconds) * window_seconds:g}."
            )
        self.groups: list[frozenset[str]] = []
        room = 0
        for cage in cages:
            if len(cage.cameras) > max_streams:
                raise UwdetError(f"cage {cage.name} has {len(cage.cameras)} cameras, but max_streams is {max_streams}.")
            if len(cage.cameras) > room:
                self.groups.append(frozenset())
                room = max_streams
            self.groups[-1] |= {cage.name}
            room -= len(cage.cameras)

    def first(self) -> Window:
        """Return the window that starts now. Like any that follows a step of the clock, it ends on a round time."""
        offset_ms = _clock_offset_ms()
        return self._window(round(1000 * time.monotonic()) + offset_ms, offset_ms)

    def after(self, window: Window) -> Window:
        """Return the next window. Its label starts where this one's ends, unless the wall clock has stepped."""
        step_ms = _clock_offset_ms() - window.offset_ms
        if abs(step_ms) < _SMALLEST_STEP_MS:
            step_ms = 0
        return self._window(window.end_ms + step_ms, window.offset_ms + step_ms)

    def cages_at(self, time_ms: int) -> frozenset[str]:
        """Return the cages whose turn it is at a time."""
        return self.groups[time_ms // self._turn_ms % len(self.groups)]

    def _window(self, start_ms: int, offset_ms: int) -> Window:
        return Window(start_ms, (start_ms // self._window_ms + 1) * self._window_ms, offset_ms, self.cages_at(start_ms))


def to_datetime(time_ms: int) -> datetime:
    """Return a time in milliseconds from 1970 as UTC."""
    return _EPOCH + timedelta(milliseconds=time_ms)


def _clock_offset_ms() -> int:
    while True:
        before, wall = time.monotonic(), time.time()
        if time.monotonic() - before < 0.01:  # a pause between the two readings would look like a step
            return round(1000 * (wall - before))
