import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import Detections
from lightning_uwdet.monitoring.cages import CageBook
from lightning_uwdet.monitoring.ledger import Ledger, Sample
from lightning_uwdet.monitoring.rules import Watch
from lightning_uwdet.monitoring.schedule import Window


def window(start, end, cages="a"):
    return Window(1000 * start, 1000 * end, 0, frozenset(cages))


def fish(*class_ids):
    boxes = [[100 * index, 0, 100 * index + 40, 20] for index in range(len(class_ids))]
    return Detections(np.array(boxes), np.array(class_ids), np.full(len(class_ids), 0.9))


def ledger_with(times, seen=(0,), still=(), name="top"):
    """A camera at two frames a second, whose picture does not change within the `still` pair of times."""
    ledger = Ledger(name, ["cod", "eel"], 0.25, 2, frozen_seconds=10)
    for time in times:
        ledger.add(Sample(time, still[0] if still and still[0] <= time < still[1] else time, 0.1, fish(*seen)))
    return ledger


def frames(start, end):
    return np.arange(start, end, 0.5).tolist()


def close(ledger, start, end, ends_turn=False):
    assert ledger.advance(window(start, end), math.inf)
    return ledger.close(window(start, end), ends_turn=ends_turn)


def gaps(record):
    return [(gap.start.timestamp(), gap.end.timestamp(), gap.cause) for gap in record.gaps]


def test_a_steady_camera_covers_its_window_though_it_misses_a_frame():
    ledger = ledger_with([time + 0.2 for time in frames(0, 21) if time != 15], seen=(0, 0, 1))
    close(ledger, 0, 10)
    record = close(ledger, 10, 20)
    assert (record.coverage, record.frames, record.gaps) == (1, 19, [])
    assert [(count.max_n, count.share) for count in record.counts.values()] == [(2, 0.6667), (1, 0.3333)]


def test_empty_water_is_zero_and_has_no_shares():
    count = close(ledger_with(frames(0, 11), seen=()), 0, 10).counts["cod"]
    assert (count.max_n, count.mean_count, count.share) == (0, 0, None)


def test_a_cut_is_a_gap_in_each_window_that_it_touches_and_lowers_no_mean():
    ledger = ledger_with(frames(0, 6.5) + frames(24, 31))
    ledger.note("unreachable", 6.2)
    ledger.note("damaged", 23.5)
    first, second, third = (close(ledger, start, start + 10) for start in (0, 10, 20))
    assert (gaps(first), first.coverage, first.counts["cod"].mean_count) == ([(6, 10, "unreachable")], 0.6, 1)
    assert (gaps(second), second.coverage, second.counts) == ([(10, 20, "unreachable")], 0, None)
    assert gaps(third) == [(20, 24, "unreachable")]


@pytest.mark.parametrize("times", [[5.0], [2.0, 5.0, 8.0], frames(9.8, 13), [9.8, 9.85, 9.9, *frames(10.3, 13)]])
def test_a_frame_that_can_confirm_nothing_is_not_empty_water(times):
    record = close(ledger_with(times), 0, 10)
    assert (record.counts, gaps(record)) == (None, [(0, 10, "silent")])


def test_a_frozen_picture_is_a_gap_from_its_start_even_in_an_earlier_window():
    ledger = ledger_with(frames(0, 12), still=(7, 99))
    assert not ledger.advance(window(0, 10), now=12)
    for time in frames(12, 21):
        ledger.add(Sample(time, 7, 0.1, fish(0)))
    assert gaps(close(ledger, 0, 10)) == [(6.5, 10, "frozen")]
    assert (close(ledger, 10, 20).counts, len(ledger._troubles) < 5) == (None, True)


def test_a_picture_that_is_still_for_a_while_is_counted():
    assert close(ledger_with(frames(0, 20), still=(3, 12)), 0, 10).frames == 20


def test_the_edges_of_a_turn_are_no_fault():
    ledger = ledger_with(frames(10.3, 20))
    assert gaps(ledger.skip(window(0, 10))) == [(0, 10, "off_turn")]
    assert close(ledger, 10, 20, ends_turn=True).coverage == 1


@given(st.sets(st.integers(0, 119)))
def test_the_gaps_are_the_long_holes_between_frames(slots):
    times = sorted(slot / 4 for slot in slots)
    ledger = ledger_with(times)
    records = [close(ledger, start, start + 10) for start in (0, 10, 20)]
    for moment in np.arange(0.125, 30, 0.25):
        before, after = [t for t in times if t < moment], [t for t in times if t > moment]
        in_gap = any(start < moment < end for record in records for start, end, _ in gaps(record))
        if not (before and after and after[0] - before[-1] <= 1.25):
            assert in_gap
        elif 2 < moment % 10 < 8:
            assert not in_gap
    for record in records:
        assert record.coverage == pytest.approx(1 - sum(end - start for start, end, _ in gaps(record)) / 10)
        assert record.counts is None or record.counts["cod"].max_n == 1


def test_a_cage_pools_the_cameras_that_saw_something_and_does_not_add_them_up():
    ledgers = [ledger_with(frames(0, 11), (0, 0, 0)), ledger_with(frames(5, 11), name="b"), ledger_with([], name="c")]
    book = CageBook("buoy", "a", ledgers, Watch("a", [], [], 30))
    assert book.advance(window(0, 10), math.inf)
    record = book.window_record(window(0, 10), {}, ends_turn=False)
    assert (record.coverage, record.counts["cod"].max_n, record.counts["cod"].mean_count) == (0.5, 3, 2.3333)
