"""Raising alerts from a cage's records."""

from collections.abc import Iterator, Sequence

from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.monitoring.payloads import Legend
from lightning_uwdet.monitoring.records import Alert, Record
from lightning_uwdet.monitoring.settings import Rule, Sensor, applies_to, check_names

MIN_COVERAGE = 0.5
"""Unless some camera saw this much of a window, a low count says more about the cameras than about the fish."""


class Watch:
    """Judges one cage's windows, in order.

    Args:
        cage: Its name.
        rules: The ranges of counts and readings, for all cages.
        sensors: Of all cages.
        silent_seconds: A camera that gives no usable picture for this much of its turns raises an alert.
    """

    def __init__(self, cage: str, rules: Sequence[Rule], sensors: Sequence[Sensor], silent_seconds: float) -> None:
        self._rules = [rule for rule in rules if applies_to(rule, cage)]
        self._sensors = [sensor for sensor in sensors if applies_to(sensor, cage)]
        self._silent_seconds = silent_seconds
        self._unseen_seconds: dict[str, float] = {}
        self._running_seconds = 0.0
        self._raised: set[tuple[str, str, float]] = set()

    def alerts(self, record: Record) -> list[Alert]:
        """Return all that hold in the cage's next window."""
        self._running_seconds += (record.end - record.start).total_seconds()
        found = [*self._out_of_range(record), *self._quiet_cameras(record), *self._quiet_sensors(record)]
        alerts = {(alert.kind, alert.subject, alert.limit): alert for alert in found}
        for key, alert in alerts.items():
            alert.new = key not in self._raised
        self._raised = {*alerts}
        return list(alerts.values())

    def _out_of_range(self, record: Record) -> Iterator[Alert]:
        for rule in self._rules:
            low, high = _extremes(rule, record)
            if rule.min is not None and low is not None and low < rule.min:
                yield Alert("count" if rule.reading is None else "reading", rule.subject, low, rule.min)
            if rule.max is not None and high is not None and high > rule.max:
                yield Alert("count" if rule.reading is None else "reading", rule.subject, high, rule.max)

    def _quiet_cameras(self, record: Record) -> Iterator[Alert]:
        for camera in record.cameras:
            unseen = longest = self._unseen_seconds.get(camera.name, 0.0)
            if record.state == "watched":  # out of turn, what was last known stands
                longest, reached = 0.0, record.start
                for gap in camera.gaps:
                    unseen = (unseen if gap.start == reached else 0) + (gap.end - gap.start).total_seconds()
                    longest, reached = max(longest, unseen), gap.end
                self._unseen_seconds[camera.name] = unseen if reached == record.end else 0
            if longest >= self._silent_seconds:
                yield Alert("camera", camera.name, round(longest, 3), self._silent_seconds)

    def _quiet_sensors(self, record: Record) -> Iterator[Alert]:
        for sensor in self._sensors:
            age = record.readings[sensor.name].age_seconds
            quiet = round(self._running_seconds, 3) if age is None else age
            if quiet > sensor.max_age_seconds:
                yield Alert("sensor", sensor.name, quiet, sensor.max_age_seconds)


def check_rules(rules: Sequence[Rule], sensors: Sequence[Sensor], legend: Legend) -> None:
    """Raise if a rule or a sensor names something that is not there, as it would then never raise an alert."""
    for cage in [rule.cage for rule in rules] + [sensor.cage for sensor in sensors]:
        if cage is not None and cage not in legend.cameras:
            raise unknown_choice("cage", cage, legend.cameras)
    for cage in legend.cameras:
        check_names(f"the sensors of cage {cage}", [one.name for one in sensors if applies_to(one, cage)], at_least=0)
    for rule in rules:
        names = [one.name for one in sensors if rule.cage is None or applies_to(one, rule.cage)]
        if rule.reading is None and rule.subject not in legend.classes:
            raise unknown_choice("class", rule.subject, legend.classes)
        if rule.reading is not None and not names:
            raise UwdetError(f"the rule on {rule.reading} has no sensor to read. List one under `sensors`.")
        if rule.reading is not None and rule.reading not in names:
            raise unknown_choice("sensor", rule.reading, dict.fromkeys(names))


def _extremes(rule: Rule, record: Record) -> tuple[float | None, float | None]:
    """Return the values to hold against a rule's min and its max; None where there is nothing to go by."""
    if rule.reading is not None:
        reading = record.readings.get(rule.reading)
        return (reading.low, reading.high) if reading else (None, None)
    if record.counts is None:
        return None, None
    count = getattr(record.counts[rule.subject], rule.statistic)
    return count if any(camera.coverage >= MIN_COVERAGE for camera in record.cameras) else None, count
