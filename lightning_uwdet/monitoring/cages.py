"""Putting a cage's cameras, sensors and rules together into its records."""

import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from lightning_uwdet.monitoring.ledger import Ledger, unobserved, with_shares
from lightning_uwdet.monitoring.records import CameraRecord, Count, Gap, Reading, Record
from lightning_uwdet.monitoring.rules import Watch
from lightning_uwdet.monitoring.schedule import Window, to_datetime

Break = Literal["service_down", "clock_step"]


class CageBook:
    """Writes one cage's records, in order. They get their numbers when they are stored."""

    def __init__(self, site: str, name: str, ledgers: Sequence[Ledger], watch: Watch) -> None:
        self.name = name
        self._site = site
        self._ledgers = ledgers
        self._watch = watch

    def advance(self, window: Window, now: float) -> bool:
        """Count what can be counted, and return whether the cage's record for this window can be written."""
        settled = [ledger.advance(window, now) for ledger in self._ledgers if self.name in window.cages]
        return all(settled)

    def window_record(self, window: Window, readings: dict[str, Reading], *, ends_turn: bool) -> Record:
        """Return the record of a window that has ended."""
        is_watched = self.name in window.cages
        record = self._record(
            to_datetime(window.start_ms),
            to_datetime(window.end_ms),
            [one.close(window, ends_turn=ends_turn) if is_watched else one.skip(window) for one in self._ledgers],
            state="watched" if is_watched else "off_turn",
            readings=readings,
        )
        record.alerts = self._watch.alerts(record)
        return record

    def break_record(self, cause: Break, from_ms: int, to_ms: int) -> Record:
        """Return the record of time that no window covers. Where the clock went back, it has no length."""
        gap = Gap(to_datetime(min(from_ms, to_ms)), to_datetime(to_ms), cause)
        step = (to_ms - from_ms) / 1000 if cause == "clock_step" or to_ms < from_ms else None
        cameras = [unobserved(ledger.camera, gap) for ledger in self._ledgers]
        return self._record(gap.start, gap.end, cameras, state=cause, clock_step_seconds=step, readings={})

    def _record(self, start: datetime, end: datetime, cameras: list[CameraRecord], **fields: Any) -> Record:
        coverage = sum(camera.coverage for camera in cameras) / len(cameras)
        return Record(
            id=uuid.uuid4().hex,
            number=0,
            site=self._site,
            cage=self.name,
            start=start,
            end=end,
            coverage=coverage if coverage == 1 else min(round(coverage, 4), 0.9999),
            counts=_pooled(cameras),
            cameras=cameras,
            alerts=[],
            **fields,
        )


def _pooled(cameras: Sequence[CameraRecord]) -> dict[str, Count] | None:
    """Treat all cameras' frames as one series. Adding cameras up would count a fish twice where their views overlap."""
    seen = [(camera.frames, camera.counts) for camera in cameras if camera.counts]
    if not seen:
        return None
    total = sum(frames for frames, _ in seen)
    figures = {
        name: (
            max(counts[name].max_n for _, counts in seen),
            sum(frames * counts[name].mean_count for frames, counts in seen) / total,
        )
        for name in seen[0][1]
    }
    return with_shares(figures)
