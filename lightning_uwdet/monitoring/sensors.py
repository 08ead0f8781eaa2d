"""Readings from auxiliary sensors, as they arrive over MQTT."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec

from lightning_uwdet.monitoring.records import Reading
from lightning_uwdet.monitoring.settings import Sensor

if TYPE_CHECKING:
    from lightning_uwdet.monitoring.mqtt import Link

logger = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 2**16
_ABSENT = object()


class Gauge:
    """One sensor's latest value, and its extremes in the current window. Times are `time.monotonic`'s."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self._lock = threading.Lock()
        self._value: float | None = None
        self._measured_at = -math.inf
        self._extremes: list[float] = []
        self._is_malformed = False
        self._logged: set[str] = set()

    def receive(self, message: bytes, now: float, *, retained: bool = False) -> None:
        """Take a message from the sensor's topic. A `retained` one was kept by the broker for who knows how long."""
        try:
            value, age = parse_reading(message, self.sensor)
        except ValueError as error:
            if str(error) not in self._logged:
                self._logged.add(str(error))
                logger.warning("sensor %s: a message was ignored, because %s.", self.sensor.name, error)
            self._is_malformed = True
            return
        if age is None and retained:
            return
        with self._lock:
            self._is_malformed = False
            measured_at = now - max(age or 0, 0)
            if measured_at >= self._measured_at:
                self._value, self._measured_at = value, measured_at
            if now - measured_at <= self.sensor.max_age_seconds:
                self._extremes = [min([value, *self._extremes]), max([value, *self._extremes])]

    def close_window(self, now: float) -> Reading:
        """Return the reading for a window that ends now, and start the next."""
        with self._lock:
            extremes, self._extremes = self._extremes, []
            age = max(now - self._measured_at, 0)
            if self._value is None:
                return Reading("malformed" if self._is_malformed else "missing")
            if age <= self.sensor.max_age_seconds:
                return Reading("ok", self._value, round(age, 3), *extremes or [self._value] * 2)
            return Reading("malformed" if self._is_malformed else "stale", None, round(age, 3), *extremes)


def parse_reading(message: bytes, sensor: Sensor) -> tuple[float, float | None]:
    """Return a message's value, and its age in seconds if it says when it was measured.

    >>> parse_reading(b'{"water": {"oxygen": "8.5"}}', Sensor("o2", "buoy", field="water.oxygen"))
    (8.5, None)

    Raises:
        ValueError: With the reason, if it holds no finite number or a time that cannot be right.
    """
    if len(message) > _MAX_MESSAGE_BYTES:
        raise ValueError("it is over 64 kB")
    if not message.lstrip().startswith(b"{"):
        return _number(message.strip().strip(b'"')), None
    try:
        content = msgspec.json.decode(message)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    key = sensor.field or sensor.name
    if (value := _look_up(content, key)) is _ABSENT:
        raise ValueError(f"it has no key {key!r}")
    if sensor.time_field is None or (stamp := _look_up(content, sensor.time_field)) is _ABSENT:
        return _number(value), None
    age = time.time() - _epoch_seconds(stamp)
    if age < -sensor.max_age_seconds:
        raise ValueError("its time is in the future, so its clock or the monitor's is wrong")
    return _number(value), age


def listen(link: "Link", gauges: Sequence[Gauge]) -> None:
    """Feed the gauges from a broker, until the link is told to stop."""
    topics = sorted({gauge.sensor.topic for gauge in gauges})

    def on_message(client: Any, userdata: Any, message: Any) -> None:
        for gauge in gauges:
            if gauge.sensor.topic == message.topic:
                gauge.receive(message.payload, time.monotonic(), retained=message.retain)

    def session() -> None:
        answers: list[Any] = []
        link.client.on_message = on_message
        link.client.on_subscribe = lambda _client, _data, _id, reasons, _: answers.extend(reasons)
        link.client.subscribe([(topic, 1) for topic in topics])
        link.wait_for(lambda: answers)
        for topic, reason in zip(topics, answers, strict=False):
            if reason.is_failure:
                logger.warning("sensors: the broker refuses to pass on %r (%s).", topic, reason)
        link.backoff.succeeded()
        while not link.stop.is_set():
            link.poll()

    link.run(session)


def _look_up(content: Any, key: str) -> Any:
    for step in [key] if key in content else key.split("."):
        content = content.get(step, _ABSENT) if isinstance(content, dict) else _ABSENT
    return content


def _number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("its value is not a number such as 8.5")
    return number


def _epoch_seconds(stamp: Any) -> float:
    try:
        number = _number(stamp)
        return number / 1000 if number > 1e11 else number  # as seconds, that would be past the year 5000
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(stamp)
    except (TypeError, ValueError):
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ValueError("its time is neither ISO 8601 with a zone nor a count from 1970 (see time_field)")
    return moment.timestamp()
