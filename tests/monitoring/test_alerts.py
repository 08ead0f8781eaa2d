import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.monitoring.records import Alert, CameraRecord, Gap, Reading
from lightning_uwdet.monitoring.rules import Watch
from lightning_uwdet.monitoring.sensors import Gauge
from lightning_uwdet.monitoring.settings import Rule, Sensor
from tests.monitoring.farms import make_record

OXYGEN = Sensor("oxygen", "buoy", max_age_seconds=100)


def reading_of(message, **options):
    gauge = Gauge(OXYGEN)
    gauge.receive(message if isinstance(message, bytes) else json.dumps(message).encode(), 1000, **options)
    return gauge.close_window(1000)


@pytest.mark.parametrize(
    "message", [b"8.5", b" 8.5\r\n", b"+85e-1", "8.5", {"oxygen": 8.5, "x": []}, {"oxygen": "8.5"}]
)
def test_a_reading_is_a_number_alone_or_in_an_object(message):
    assert reading_of(message) == Reading("ok", 8.5, 0, 8.5, 8.5)


@pytest.mark.parametrize(
    "message",
    [b"", b"nan", b"inf", b"8,5", b"8.5 mg/l", b"\xff", b"{", b"1" * 70_000, b'{"a":' * 10_000, [8.5], {"o2": 8.5}]
    + [{"oxygen": value} for value in (None, True, [1], 10**400)]
    + [{"oxygen": 8.5, "time": stamp} for stamp in ("noon", "2026-05-01T12:00:00", None, 4e9)],
    ids=lambda message: str(message)[:30],
)
def test_a_malformed_message_gives_no_value(message):
    assert reading_of(message) == Reading("malformed")


@given(st.binary(max_size=30))
def test_no_message_stops_the_listener(message):
    assert reading_of(message).status in ("ok", "malformed")


@pytest.mark.parametrize("spell", [float, lambda at: int(1000 * at), lambda at: str(datetime.fromtimestamp(at, UTC))])
def test_a_message_is_as_old_as_it_says(spell):
    assert reading_of({"oxygen": 3, "time": spell(time.time() - 5)}, retained=True).value == 3
    late = reading_of({"oxygen": 3, "time": spell(time.time() - 900)})
    assert (late.status, late.value, late.low, late.age_seconds >= 899) == ("stale", None, None, True)


def test_a_retained_message_of_unknown_age_is_not_current():
    assert reading_of(b"8.5", retained=True) == Reading("missing")


def test_a_dip_stays_in_its_window_and_a_value_goes_stale():
    gauge = Gauge(OXYGEN)
    for now, message in enumerate([b"9", b"4", b"junk", b"8"]):
        gauge.receive(message, now)
    assert [gauge.close_window(now) for now in (10, 103, 104)] == [
        Reading("ok", 8, 7, 4, 9),
        Reading("ok", 8, 100, 8, 8),
        Reading("stale", None, 101),
    ]


def window(number=1, most=None, gaps=(), **fields):
    record = make_record(number, None if most is None else {"cod": (most, most / 2)}, **fields)
    holes = [Gap(*(record.start + timedelta(seconds=edge) for edge in gap), "silent") for gap in gaps]
    record.cameras = [CameraRecord("top", 1 - sum(end - start for start, end in gaps) / 60, 9, 0, None, holes)]
    return record


def test_a_count_out_of_range_is_new_only_at_first():
    watch = Watch("a", [Rule("cod", min=2, max=5), Rule("cod", max=0, cage="other")], [], 999)
    assert [watch.alerts(window(most=most)) for most in (2, 6, 7, 5, 1)] == [
        [],
        [Alert("count", "cod", 6, 5)],
        [Alert("count", "cod", 7, 5, new=False)],
        [],
        [Alert("count", "cod", 1, 2)],
    ]
    by_mean = Watch("a", [Rule("cod", min=2, statistic="mean_count")], [], 999)
    assert by_mean.alerts(window(most=3)) == [Alert("count", "cod", 1.5, 2)]


def test_a_window_that_was_hardly_seen_can_have_too_many_fish_but_not_too_few():
    watch = Watch("a", [Rule("cod", min=2, max=5)], [], 999)
    assert [len(watch.alerts(window(most=most, gaps=[(0, 50)]))) for most in (None, 0, 6)] == [0, 0, 1]


def test_a_camera_is_silent_across_windows_and_turns_but_not_for_being_out_of_turn():
    watch = Watch("a", [], [], 30)
    out_of_turn = {"gaps": [(0, 60)], "state": "off_turn"}
    windows = [out_of_turn, {"gaps": [(0, 20), (40, 60)]}, out_of_turn, {"gaps": [(0, 15)]}, {"gaps": [(0, 20)]}]
    assert [watch.alerts(window(**fields)) for fields in windows] == [[], [], [], [Alert("camera", "top", 35, 30)], []]


def test_readings_are_judged_out_of_turn_too_and_a_quiet_sensor_is_an_alert():
    watch = Watch("a", [Rule(reading="oxygen", min=6)], [OXYGEN], 30)
    readings = [Reading("missing"), Reading("missing"), Reading("ok", 8, 1, 4, 9), Reading("stale", None, 101)]
    assert [watch.alerts(window(state="off_turn", readings={"oxygen": reading})) for reading in readings] == [
        [],
        [Alert("sensor", "oxygen", 120, 100)],
        [Alert("reading", "oxygen", 4, 6)],
        [Alert("sensor", "oxygen", 101, 100)],
    ]
