"""The monitor's main loop, from its start to a clean stop."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lightning_uwdet.monitoring.cameras import Cameras
from lightning_uwdet.monitoring.crew import Crew
from lightning_uwdet.monitoring.fallback import Relay
from lightning_uwdet.monitoring.journal import Journal
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.schedule import Schedule
from lightning_uwdet.monitoring.status import Totals, describe_window
from lightning_uwdet.monitoring.uplink import Uplink

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_STALL_SECONDS = 2
_CONNECT_AHEAD_MS = 5000
_LAST_SENDING_SECONDS = 2
_JOIN_SECONDS = 1.5


@dataclass(frozen=True)
class Service:
    """The parts of a monitor. The last three are None where the settings do not ask for them."""

    crew: Crew
    schedule: Schedule
    journal: Journal
    cameras: Cameras
    outbox: Outbox
    uplink: Uplink | None
    relay: Relay | None
    listen_to_sensors: Callable[[], None] | None

    def run(self, stop: threading.Event, status_seconds: float, duration: float) -> Totals:
        """Run until `stop` is set, `duration` has passed, a thread fails or the disk is full."""
        self.journal.begin()
        logger.info("Monitoring. Records go to %s", self.outbox.path)
        try:
            self._start()
            self._watch(stop, status_seconds, duration)
            if self.crew.failure is None:  # or else the database may be damaged, and is best left alone
                self.journal.finish(time.monotonic())
                self._wait_for_uplink()
        finally:
            self.crew.join(_JOIN_SECONDS)
            self.cameras.finish_recordings()
        if failure := self.crew.failure or self.outbox.failure:
            raise failure
        return self._totals()

    def _start(self) -> None:
        self.cameras.start(self.crew)
        if self.uplink:
            self.crew.start("uplink", self.uplink.run)
        if self.relay:
            self.crew.start("fallback", partial(self.relay.run, self.crew.stop))
        if self.listen_to_sensors:
            self.crew.start("sensors", self.listen_to_sensors)

    def _watch(self, stop: threading.Event, status_seconds: float, duration: float) -> None:
        now = time.monotonic()
        end, next_status = now + duration, now + status_seconds
        while now < end and not (stop.is_set() or self.crew.failure or self.outbox.failure):
            self.journal.advance(now)
            window = self.journal.window
            soon_ms = round(1000 * now) + window.offset_ms + _CONNECT_AHEAD_MS
            self.cameras.direct(window.cages, upcoming=self.schedule.cages_at(min(soon_ms, window.end_ms)))
            if now >= next_status:
                next_status = now + status_seconds
                self._log_status()
            stop.wait(min(_TICK_SECONDS, window.end - time.monotonic()))
            before, now = now, time.monotonic()
            if now - before > _STALL_SECONDS:
                self.cameras.note_stall(before)

    def _wait_for_uplink(self) -> None:
        deadline = time.monotonic() + _LAST_SENDING_SECONDS
        while self.uplink and self.uplink.link.connected and self.outbox.backlog and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS / 5)

    def _log_status(self) -> None:
        broker = "no broker"
        if self.uplink:
            broker = "broker connected" if self.uplink.link.connected else "broker unreachable"
        logger.info("status: %s; %s; %s", describe_window(self.journal.latest), broker, self._totals())

    def _totals(self) -> Totals:
        return Totals(
            output=self.outbox.path.parent,
            records=self.outbox.progress.stored,
            unsent=self.outbox.backlog,
            payloads=self.relay.sent if self.relay else 0,
            frames=sum(analyst.frames for analyst in self.cameras.analysts),
            decoding_seconds=sum(analyst.decoding_seconds for analyst in self.cameras.analysts),
        )
