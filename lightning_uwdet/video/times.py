"""Times as people type and read them, and the stretches of a recording that are missing."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.tables import clock_time

_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:\.\d+)?)")
_UNITS = re.compile(r"(?:([\d.]+) *h)? *(?:([\d.]+) *m(?:in)?)? *(?:([\d.]+) *s)?", re.I)


@dataclass(frozen=True)
class Gap:
    """A stretch of a deployment that was not analysed.

    Attributes:
        start: Seconds from the deployment's start.
        end: None where the length cannot be known. The times of any later frames are then too early by that length.
        cause: Why, in words for the user.
    """

    start: float
    end: float | None
    cause: str

    def __str__(self) -> str:
        end = "an unknown time" if self.end is None else clock_time(self.end)
        return f"{clock_time(self.start)} to {end}: {self.cause}"


@dataclass(frozen=True)
class Window:
    """The part of a video to analyse, in seconds, and how many frames a second; None is every frame."""

    start: float = 0.0
    stop: float = math.inf
    rate: float | None = None

    @classmethod
    def parse(cls, start: float | str, duration: float | str | None, rate: float | None) -> Self:
        """Check and convert the settings as the user gave them."""
        first = to_seconds("start", start)
        length = math.inf if duration is None else to_seconds("duration", duration)
        for name, value in (("duration", length), ("rate", rate)):
            if value is not None and not value > 0:
                raise UwdetError(f"{name} must be more than 0, not {value:g}. Leave it out to take every frame.")
        return cls(first, first + length, rate)


def to_seconds(name: str, value: float | str) -> float:
    """Read the setting `name` as seconds.

    >>> [to_seconds("start", value) for value in (90, "90", "1:30", "00:01:30.5", "1h", "1min 30s")]
    [90.0, 90.0, 90.0, 90.5, 3600.0, 90.0]
    """
    text = str(value).strip()
    match = text and (_CLOCK.fullmatch(text) or _UNITS.fullmatch(text))
    try:
        hours, minutes, seconds = (float(part or 0) for part in (match.groups() if match else (0, 0, text or "nan")))
        total = 3600 * hours + 60 * minutes + seconds
    except ValueError:
        total = math.nan
    if not 0 <= total < math.inf:
        raise UwdetError(f"{name} must be a time such as 90, 1:30, 00:01:30 or 60min, not {value!r}.")
    return total


def missing_seconds(gaps: Sequence[Gap], start: float = 0, end: float = math.inf) -> float | None:
    """Return how much of a stretch the gaps take, or None if one of unknown length lies in it.

    >>> gaps = [Gap(50, 70, "damaged"), Gap(130, None, "cut short")]
    >>> missing_seconds(gaps, 0, 60), missing_seconds(gaps, 120, 180)
    (10.0, None)
    """
    if any(gap.end is None and start <= gap.start <= end for gap in gaps):
        return None
    return round(
        sum((max(min(gap.end, end) - max(gap.start, start), 0) for gap in gaps if gap.end is not None), 0.0), 3
    )


def rounded_seconds(seconds: float | None) -> float | None:
    """Return a time as tables show it."""
    return None if seconds is None else round(float(seconds), 3)
