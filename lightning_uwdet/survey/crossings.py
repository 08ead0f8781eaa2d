"""Tracks that cross a line, by direction."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_uwdet.core.errors import UwdetError

_MARGIN = 0.25  # of a box's extent across the line


@dataclass(frozen=True)
class Line:
    """A line from `(x1, y1)` to `(x2, y2)`, in fractions of the frame's width and height from its top left corner."""

    name: str
    ends: tuple[float, float, float, float]

    def __post_init__(self) -> None:
        if len(self.ends) != 4 or not all(0 <= value <= 1 for value in self.ends) or self.ends[:2] == self.ends[2:]:
            raise UwdetError(
                f"line {self.name!r} is {list(self.ends)}, but must join two different points, as x1, y1, x2, y2 in "
                "fractions of the frame from 0 to 1. [0.5, 0, 0.5, 1] runs down the middle."
            )

    @property
    def is_upright(self) -> bool:
        """Whether it spans at least as much of the frame's height as of its width."""
        return abs(self.ends[3] - self.ends[1]) >= abs(self.ends[2] - self.ends[0])

    @property
    def directions(self) -> tuple[str, str]:
        """The two ways in which it can be crossed, as they look on the screen, whichever end is given first."""
        return ("left", "right") if self.is_upright else ("up", "down")

    def locate(self, xyxy: Sequence[float]) -> tuple[float, float, float]:
        """Return how far right of, or below, the line a box's centre is; how far along it; and the box's extent."""
        u, v = (0, 1) if self.is_upright else (1, 0)
        along = ((xyxy[v] + xyxy[v + 2]) / 2 - self.ends[v]) / (self.ends[v + 2] - self.ends[v])
        slant = self.ends[u + 2] - self.ends[u]
        across = (xyxy[u] + xyxy[u + 2]) / 2 - (self.ends[u] + along * slant)
        extent = xyxy[u + 2] - xyxy[u] + abs((xyxy[v + 2] - xyxy[v]) * slant / (self.ends[v + 2] - self.ends[v]))
        return across, along, extent


@dataclass(frozen=True)
class Crossing:
    """One track's passage over a line, at the time when its centre was on it."""

    line: str
    direction: str
    track: int
    time: float


@dataclass(slots=True)
class _Passage:
    across: float
    along: float
    time: float
    side: bool | None = None
    met: tuple[float, float] = (0.0, 0.0)


class LineWatch:
    """Finds the crossings of one line.

    A track is on a side only once its centre is clear of the line by a quarter of its box, so an animal that hovers on
    the line crosses once at most. One that goes round an end of the line does not cross it.
    """

    def __init__(self, line: Line) -> None:
        self._line = line
        self._passages: dict[int, _Passage] = {}

    def update(self, track: int, xyxy: Sequence[float], time: float) -> Crossing | None:
        """Take in a track's next box, in fractions of the frame, and return the crossing that it completes, if any."""
        across, along, extent = self._line.locate(xyxy)
        passage = self._passages.setdefault(track, _Passage(across, along, time))
        if (across > 0) != (passage.across > 0):
            share = passage.across / (passage.across - across)
            passage.met = (
                passage.along + share * (along - passage.along),
                passage.time + share * (time - passage.time),
            )
        passage.across, passage.along, passage.time = across, along, time
        if abs(across) < _MARGIN * extent:
            return None
        before, passage.side = passage.side, across > 0
        if before in (None, passage.side) or not 0 <= passage.met[0] <= 1:
            return None
        return Crossing(self._line.name, self._line.directions[passage.side], track, passage.met[1])
