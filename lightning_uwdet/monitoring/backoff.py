"""Trying again, ever less often, without filling the log."""

import logging
import threading

logger = logging.getLogger(__name__)

_FIRST_SECONDS = 0.5


class Backoff:
    """Paces the attempts to reach one camera or broker, and logs only when their outcome changes."""

    def __init__(self, subject: str, longest_seconds: float) -> None:
        self._subject = subject
        self._longest = longest_seconds
        self._delay = _FIRST_SECONDS
        self._problem: str | None = None

    def failed(self, problem: str, stop: threading.Event) -> None:
        """Wait until the next attempt is due, or `stop` is set."""
        stop.wait(self.next_delay(problem))

    def next_delay(self, problem: str) -> float:
        """Note a failure, and return the seconds until the next attempt."""
        if problem != self._problem:
            logger.warning("%s: %s. Trying again.", self._subject, problem.rstrip("."))
        delay, self._delay, self._problem = self._delay, min(2 * self._delay, self._longest), problem
        return delay

    def succeeded(self) -> None:
        """Start afresh."""
        if self._problem is not None:
            logger.info("%s: working again.", self._subject)
        self._delay, self._problem = _FIRST_SECONDS, None
