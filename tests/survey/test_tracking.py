import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.survey.live import LiveCounter
from lightning_uwdet.survey.tallies import ClassCount
from lightning_uwdet.survey.tracking import Tracker, counting_threshold

RATES = [1, 2, 5, 15, 60]


def fish(x, y, class_id=0, score=0.6, length=40):
    return (x, y, x + length, y + length / 2, class_id, score)


def detections(boxes):
    rows = np.array(boxes, float).reshape(-1, 6)
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5])


def watch(scene, rate, seconds):
    """Count `scene(time)` in a view 1000 pixels wide."""
    counter = LiveCounter(2, 0.3, rate=rate)
    for number in range(round(seconds * rate)):
        counter.update(detections([box for box in scene(number / rate) if 0 <= box[0] < 1000]), number / rate)
    return counter.close_window()


@pytest.mark.parametrize("rate", RATES)
def test_fast_fish_count_from_their_first_frame(rate):
    seen = watch(lambda t: [fish(240 * (t - 1), y) for y in (0, 60, 120)], rate, 7)
    assert seen.counts[0].max_n == seen.tracks[0] == 3
    assert seen.counts[0].first_arrival == seen.counts[0].max_n_time == 1
    assert seen.counts[1] == ClassCount(0, None, 0, None)


@pytest.mark.parametrize("rate", RATES)
def test_a_dense_and_unsteady_school_is_counted_whole(rate):
    random = np.random.default_rng(0)
    places = [(-55 * column, 35 * row, random.uniform(0, 6)) for column in range(5) for row in range(4)]

    def scene(t):
        return [fish(x + 150 * t + random.normal(0, 1.5), y + 5 * np.sin(2 * t + phase)) for x, y, phase in places]

    assert watch(scene, rate, 8).counts[0].max_n == 20


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("class_id", [0, 1])
@pytest.mark.parametrize("x", [110, 150, 700])
def test_one_false_alarm_sets_nothing_and_resting_objects_count(rate, class_id, x):
    seen = watch(lambda t: [fish(100, 100)] + [fish(x, 108, class_id, 0.99)] * (t == 2), rate, 5)
    assert seen.counts == [ClassCount(1, 0, 1, 0), ClassCount(0, None, 0, None)]


@pytest.mark.parametrize("rate", [1, 2])
def test_a_false_alarm_is_not_the_start_of_the_next_fish(rate):
    seen = watch(lambda t: [fish(200, 100, score=0.9)] * (t == 2 - 1 / rate) + [fish(50 * (t - 2), 0, 0, 0.9)], rate, 6)
    assert (seen.counts[0].first_arrival, seen.tracks[0]) == (2, 1)


@pytest.mark.parametrize(("score", "max_n"), [(0.4, 0), (0.9, 1)])
def test_two_boxes_apart_count_only_if_both_score_well(score, max_n):
    assert watch(lambda t: [fish(200 * t, 0, score=score)] * (t in (1, 2)), 1, 6).counts[0].max_n == max_n


def test_a_flicker_of_a_few_frames_does_not_count_at_a_high_rate():
    assert watch(lambda t: [fish(0, 0)] * (1 <= t < 1.08), 60, 2).counts[0].max_n == 0


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("speed", [0, 120])
def test_one_animal_under_two_classes_counts_once(rate, speed):
    def both(t):
        return [fish(speed * t, 0, 1, 0.7), fish(speed * t + 2, 1, 0, 0.6)]

    def flickering(t):
        return [fish(speed * t, 0, int(round(t * rate) % 3 != 1))]

    for scene in (both, flickering):
        seen = watch(scene, rate, 6)
        assert ([count.mean_count for count in seen.counts], seen.tracks) == ([0, 1], [0, 1])


@pytest.mark.parametrize("rate", RATES)
def test_animals_that_pass_each_other_keep_their_tracks(rate):
    seen = watch(lambda t: [fish(60 * t, 0, 0), fish(420 - 60 * t, 4, 1)], rate, 7)
    assert seen.tracks == [1, 1]
    assert [count.max_n for count in seen.counts] == [1, 1]


@pytest.mark.parametrize("rate", [2, 5, 15, 60])
def test_a_fish_keeps_its_track_behind_a_pillar(rate):
    def scene(t):
        left, right = 60 * t, 60 * t + 40
        parts = [(left, min(right, 150)), (max(left, 280), right)]
        return [(a, 0, b, 20, 0, 0.6) for a, b in parts if b - a >= 4]

    assert watch(scene, rate, 7).tracks == [1, 0]


def test_weak_boxes_keep_a_track_alive_but_neither_start_one_nor_count():
    seen = watch(lambda t: [fish(10 * t, 0, score=0.15 if 2 <= t < 8 else 0.6), fish(500, 0, 1, 0.15)], 5, 10)
    assert seen.tracks == [1, 0]
    assert seen.counts[0].mean_count == pytest.approx(0.4)


def test_a_newcomer_does_not_inherit_the_track_of_another_class():
    seen = watch(lambda t: [fish(100, 0, 0)] * (t < 5) + [fish(118, 0, 1)] * (6 <= t < 7), 5, 8)
    assert seen.tracks == [1, 1]


@pytest.mark.parametrize("later", [20, -20])
def test_tracks_do_not_bridge_a_gap_in_the_video_or_a_clock_set_back(later):
    tracker = Tracker(0.3, rate=2)
    ids = [tracker.update(detections([fish(0, 0)]), time).track_ids[0] for time in (0, 0.5, later, later + 0.5)]
    assert ids == [1, 1, 2, 2]


def test_time_lapse_frames_still_confirm_a_resting_object():
    assert watch(lambda t: [fish(0, 0)], 0.1, 60).counts[0] == ClassCount(1, 0, 1, 0)


def test_windows_share_tracks_and_one_without_frames_is_not_a_zero():
    counter = LiveCounter(1, 0.3, rate=2)
    for time in (0, 0.5):
        counter.update(detections([fish(0, 0)]), time)
    assert counter.close_window().counts[0].max_n == 1
    counter.update(detections([fish(0, 0)]), 1)
    assert counter.close_window().counts[0].max_n == 1
    assert counter.close_window().counts == [ClassCount(None, None, None, None)]


def test_the_calibrated_threshold_is_used_unless_one_is_given():
    plain, calibrated = ModelCard("a", ("fish",), 64), ModelCard("a", ("fish",), 64, count_threshold=0.4)
    assert [counting_threshold(plain), counting_threshold(calibrated), counting_threshold(calibrated, 0.7)] == [
        0.25,
        0.4,
        0.7,
    ]


boxes = st.builds(
    fish, st.integers(0, 200), st.integers(0, 50), st.integers(0, 1), st.floats(0.1, 1), st.integers(0, 60)
)


@given(st.lists(st.tuples(st.floats(0, 2), st.lists(boxes, max_size=5)), max_size=12))
def test_no_track_has_two_boxes_in_a_frame_and_old_tracks_are_forgotten(frames):
    tracker, time = Tracker(0.3), 0
    for step, found in frames:
        time += step
        ids = tracker.update(detections(found), time).track_ids.tolist()
        assert len(set(ids)) == len(ids) <= sum(box[5] > 0.2999 for box in found)
        assert set(ids) <= set(tracker.live)
    tracker.update(detections([]), time + 4)
    assert not tracker.live
