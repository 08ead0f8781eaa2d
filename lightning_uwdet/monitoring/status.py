"""What the monitor says about itself, while it runs and when it stops."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_uwdet.monitoring.records import Record


@dataclass(frozen=True)
class Totals:
    """A run of the monitor.

    Attributes:
        output: The folder with its database.
        records: How many that holds, from all runs.
        unsent: How many of them no broker has acknowledged.
        payloads: How many this run sent over the slow link.
        frames: How many this run analysed.
        decoding_seconds: The processor time that it spent decoding video.
    """

    output: Path
    records: int
    unsent: int
    payloads: int
    frames: int
    decoding_seconds: float

    def __str__(self) -> str:
        return f"{self.records} records, {self.unsent} unsent, {self.payloads} fallback payloads, {self.frames} frames"


def describe_window(records: Sequence[Record]) -> str:
    """Sum up the cages' records of one window."""
    cameras = [camera for record in records if record.state == "watched" for camera in record.cameras]
    if not cameras:
        return "no window has ended yet"
    causes = Counter(cause for camera in cameras for cause in {gap.cause for gap in camera.gaps})
    troubles = "".join(f", {count} {cause}" for cause, count in causes.items())
    coverage = sum(camera.coverage for camera in cameras) / len(cameras)
    lag = max(camera.lag_seconds or 0 for camera in cameras)
    alerts = sum(len(record.alerts) for record in records)
    return f"{len(cameras)} cameras{troubles}, coverage {coverage:.1%}, lag {lag:.2f} s, {alerts} alerts"
