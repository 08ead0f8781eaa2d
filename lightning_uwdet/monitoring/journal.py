"""Turning time into stored records, with none of it left out."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lightning_uwdet.monitoring.cages import Break, CageBook
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.payloads import Legend, encode_payloads
from lightning_uwdet.monitoring.records import Reading, Record
from lightning_uwdet.monitoring.schedule import Schedule, Window
from lightning_uwdet.monitoring.sensors import Gauge
from lightning_uwdet.monitoring.settings import applies_to

logger = logging.getLogger(__name__)


class _Ended(NamedTuple):
    window: Window
    readings: list[Reading]
    following: Window | None


class Journal:
    """Closes windows as they end, and stores them in order once their last frames are settled.

    Each write also stores the time that it reaches. So whatever stops the monitor, the next start knows from when
    to record a gap.

    Args:
        outbox: Where records go.
        schedule: Gives the windows.
        books: One for each cage.
        gauges: One for each sensor.
        legend: For the short payloads; None if there is no slow link.

    Attributes:
        window: The one that is running, once `begin` has been called.
        latest: The records of the last window that was stored.
    """

    window: Window

    def __init__(
        self,
        outbox: Outbox,
        schedule: Schedule,
        books: Sequence[CageBook],
        gauges: Sequence[Gauge],
        legend: Legend | None,
    ) -> None:
        self._outbox = outbox
        self._schedule = schedule
        self._books = books
        self._gauges = gauges
        self._legend = legend
        self._ended: deque[_Ended] = deque()
        self.latest: list[Record] = []

    def begin(self) -> None:
        """Start the first window, and record the time since the last run's as a gap."""
        self.window = self._schedule.first()
        until_ms = self._outbox.progress.covered_until_ms
        down = [] if until_ms is None else self._breaks("service_down", until_ms, self.window.start_ms)
        self._write(down, self.window.start_ms)

    def advance(self, now: float) -> None:
        """Do what is due."""
        while now >= self.window.end:
            self._end_window(following := self._schedule.after(self.window))
            self.window = following
        self._store_settled(now)
        if not self._ended:
            self._count(self.window, now)

    def finish(self, now: float) -> None:
        """End the running window early, and store all."""
        self.advance(now)
        end_ms = min(round(1000 * now) + self.window.offset_ms, self.window.end_ms)
        if end_ms > self.window.start_ms:
            self.window = replace(self.window, end_ms=end_ms)
            self._end_window(None)
        self._store_settled(float("inf"))

    def _end_window(self, following: Window | None) -> None:
        readings = [gauge.close_window(self.window.end) for gauge in self._gauges]
        self._ended.append(_Ended(self.window, readings, following))

    def _count(self, window: Window, now: float) -> bool:
        settled = [book.advance(window, now) for book in self._books]
        return all(settled)

    def _store_settled(self, now: float) -> None:
        while self._ended and self._count(self._ended[0].window, now):
            window, readings, following = self._ended.popleft()
            self.latest = [
                book.window_record(
                    window,
                    self._readings_of(book.name, readings),
                    ends_turn=following is None or book.name not in following.cages,
                )
                for book in self._books
            ]
            until_ms = following.start_ms if following else window.end_ms
            step = self._breaks("clock_step", window.end_ms, until_ms) if until_ms != window.end_ms else []
            self._write([*self.latest, *step], until_ms)

    def _readings_of(self, cage: str, readings: Sequence[Reading]) -> dict[str, Reading]:
        pairs = zip(self._gauges, readings, strict=True)
        return {gauge.sensor.name: reading for gauge, reading in pairs if applies_to(gauge.sensor, cage)}

    def _breaks(self, cause: Break, from_ms: int, to_ms: int) -> list[Record]:
        return [book.break_record(cause, from_ms, to_ms) for book in self._books]

    def _write(self, records: Sequence[Record], until_ms: int) -> None:
        for number, record in enumerate(records, self._outbox.progress.stored + 1):
            record.number = number
            for alert in filter(lambda alert: alert.new, record.alerts):
                message = "alert in cage %s: %s %s at %g, limit %g."
                logger.warning(message, record.cage, alert.kind, alert.subject, alert.value, alert.limit)
        rows = [(record, list(encode_payloads(record, self._legend)) if self._legend else []) for record in records]
        self._outbox.add(rows, until_ms)
