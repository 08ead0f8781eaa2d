"""What the monitor stores and publishes: one record for each cage and window."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

FORMAT_VERSION = 1

Cause = Literal[
    "off_turn",
    "connecting",
    "unreachable",
    "silent",
    "frozen",
    "damaged",
    "ended",
    "overloaded",
    "service_down",
    "clock_step",
]
AlertKind = Literal["count", "reading", "camera", "sensor"]


class Gap(Struct):
    """A stretch in which a camera's picture was not analysed."""

    start: datetime
    end: datetime
    cause: Cause


class Count(Struct):
    """One class in the analysed frames: the most in one frame, the mean, and that mean's share among all classes."""

    max_n: int
    mean_count: float
    share: float | None


class CameraRecord(Struct):
    """One camera's part of a window.

    Attributes:
        name: The camera.
        coverage: The share of the window that lies outside `gaps`.
        frames: How many were counted.
        lag_seconds: The longest time from a frame's arrival to its detections.
        counts: By class; None if no frame was counted.
        gaps: In order.
    """

    name: str
    coverage: float
    frames: int
    lag_seconds: float | None
    counts: dict[str, Count] | None
    gaps: list[Gap]


class Reading(Struct):
    """One sensor in a window.

    Attributes:
        status: `ok`, or why there is no current value.
        value: The latest, if it is current.
        age_seconds: The age of the latest valid value at the window's end.
        low: The lowest value that arrived in the window, or else the current one.
        high: The highest, likewise.
    """

    status: Literal["ok", "stale", "malformed", "missing"]
    value: float | None = None
    age_seconds: float | None = None
    low: float | None = None
    high: float | None = None


class Alert(Struct):
    """Something out of range.

    Attributes:
        kind: A count or a reading beyond a rule's limit, or a camera or sensor that has gone quiet.
        subject: The class, sensor or camera.
        value: What was measured; for a quiet camera or sensor, the seconds for which it has been so.
        limit: What it passed.
        new: False if the cage's previous record had it too.
    """

    kind: AlertKind
    subject: str
    value: float
    limit: float
    new: bool = True


class Record(Struct, kw_only=True):
    """One cage in one window. A cage's records follow each other with no time left out.

    Attributes:
        format_version: The version of this layout.
        id: Random, and the same however often the record is sent.
        number: Its place in the database, from 1.
        site: The monitor's name.
        cage: The cage's name.
        start: UTC, by the monitor's clock.
        end: Likewise.
        state: Whether it was the cage's turn, or why the monitor has no such window.
        clock_step_seconds: How far the clock was found to have jumped. Earlier times were out by this much.
        coverage: The mean of the cameras'.
        counts: By class, over the frames of all cameras; None if no frame was counted.
        cameras: Each camera's own part.
        readings: By sensor.
        alerts: All that hold in this window.
    """

    format_version: int = FORMAT_VERSION
    id: str
    number: int
    site: str
    cage: str
    start: datetime
    end: datetime
    state: Literal["watched", "off_turn", "service_down", "clock_step"]
    clock_step_seconds: float | None = None
    coverage: float
    counts: dict[str, Count] | None
    cameras: list[CameraRecord]
    readings: dict[str, Reading]
    alerts: list[Alert]
