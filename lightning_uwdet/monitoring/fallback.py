"""Handing short payloads to the user's modem while records do not reach the broker."""

import logging
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.settings import Fallback

if TYPE_CHECKING:
    from lightning_uwdet.monitoring.uplink import Uplink

logger = logging.getLogger(__name__)

_PLACEHOLDER = "{payload}"
_POLL_SECONDS = 0.1


class Relay:
    """Runs the modem's command, one payload at a time, within the rate.

    Args:
        settings: The command and the rate.
        outbox: Holds the payloads, and the time of the last attempt.
        uplink: None if there is no broker, and the slow link is the only one.
        secret_variables: Environment variables that the command does not get.
    """

    def __init__(
        self,
        settings: Fallback,
        outbox: Outbox,
        uplink: "Uplink | None",
        secret_variables: Collection[str | None],
    ) -> None:
        self._settings = settings
        self._outbox = outbox
        self._uplink = uplink
        self._environment = {name: value for name, value in os.environ.items() if name not in secret_variables}
        self._command = list(settings.command)
        if not any(_PLACEHOLDER in word for word in self._command):
            self._command.append(_PLACEHOLDER)
        if not shutil.which(self._command[0]):
            raise UwdetError(
                f"fallback.command starts with {self._command[0]!r}, which is not a program that can be run. "
                "There is no shell: give each argument as an item of its own."
            )
        self.sent = 0

    def run(self, stop: threading.Event) -> None:
        """Relay until `stop` is set."""
        caught_up_at = time.monotonic()
        while not stop.wait(_POLL_SECONDS):
            if not self._outbox.backlog:
                caught_up_at = time.monotonic()
            elif self._is_due(caught_up_at) and (payload := self._outbox.next_payload()):
                # Noted beforehand too, and a failure counts: the modem may have transmitted all the same.
                self._outbox.mark_attempt(payload, time.monotonic(), sent=False)
                problem = self._transmit(payload, stop)
                self._outbox.mark_attempt(payload, time.monotonic(), sent=problem is None)
                if problem is None:
                    self.sent += 1
                else:
                    logger.warning("fallback: the command %s. Its payload is kept.", problem)

    def _is_due(self, caught_up_at: float) -> bool:
        now = time.monotonic()
        if self._uplink and now - max(caught_up_at, self._uplink.acknowledged_at) < self._settings.after_seconds:
            return False
        return seconds_since(self._outbox.progress.relayed_at, now) >= self._settings.interval_seconds

    def _transmit(self, payload: bytes, stop: threading.Event) -> str | None:
        """Run the command, and return what went wrong, if anything did."""
        command = [word.replace(_PLACEHOLDER, payload.hex()) for word in self._command]
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            return f"could not start: {error.strerror}"
        deadline = time.monotonic() + self._settings.timeout_seconds
        while process.poll() is None and time.monotonic() < deadline and not stop.wait(_POLL_SECONDS / 5):
            pass
        if (status := process.poll()) is not None:
            return f"ended with status {status}" if status else None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # its children too, which could keep the serial port open
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        return "did not end in time, and was killed"


def seconds_since(then: float | None, now: float) -> float:
    """Return the least time that can have passed between two readings of a clock that counts from the last boot.

    The wall clock is of no use here, as it steps on a machine that has no battery for it.

    >>> seconds_since(100, 130), seconds_since(5000, 30), seconds_since(None, 30)
    (30, 30, inf)
    """
    if then is None:
        return float("inf")
    return now - then if then <= now else now
