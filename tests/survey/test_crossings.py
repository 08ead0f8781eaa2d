import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.survey.crossings import Line, LineWatch

MIDDLE = (0.5, 0, 0.5, 1)


def crossings(ends, centres):
    watch = LineWatch(Line("gate", ends))
    found = [watch.update(1, (x - 0.05, y - 0.02, x + 0.05, y + 0.02), time) for time, (x, y) in enumerate(centres)]
    return [(crossing.direction, pytest.approx(crossing.time)) for crossing in found if crossing]


@pytest.mark.parametrize("ends", [MIDDLE, (0.5, 1, 0.5, 0)])
def test_direction_and_time_do_not_depend_on_how_the_line_is_drawn(ends):
    assert crossings(ends, [(0.2, 0.5), (0.6, 0.5), (0.4, 0.5)]) == [("right", 0.75), ("left", 1.5)]


def test_a_level_line_is_crossed_up_and_down():
    assert crossings((0, 0.4, 1, 0.6), [(0.5, 0.1), (0.5, 0.9), (0.5, 0.1)]) == [("down", 0.5), ("up", 1.5)]


def test_jitter_on_the_line_is_one_crossing_or_none():
    hovering = [(0.5 + 0.02 * (-1) ** step, 0.5) for step in range(40)]
    assert crossings(MIDDLE, hovering) == []
    assert crossings(MIDDLE, [(0.3, 0.5), *hovering, (0.3, 0.5)]) == []
    assert [direction for direction, _ in crossings(MIDDLE, [(0.3, 0.5), *hovering, (0.7, 0.5)])] == ["right"]


def test_going_round_the_end_is_no_crossing():
    assert crossings((0.5, 0, 0.5, 0.5), [(0.3, 0.2), (0.3, 0.8), (0.7, 0.8), (0.7, 0.2), (0.3, 0.2)]) == [
        ("left", 3.5)
    ]


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.01, 0.99)), max_size=20))
def test_the_net_flow_is_where_the_track_ends_up(path):
    directions = [direction for direction, _ in crossings(MIDDLE, [(0.1, 0.5), *path, (0.9, 0.5)])]
    assert directions == np.resize(["right", "left"], len(directions)).tolist()
    assert len(directions) % 2 == 1


@pytest.mark.parametrize("ends", [(320, 0, 320, 360), (0.5, 0.5, 0.5, 0.5)])
def test_pixels_and_points_are_refused(ends):
    with pytest.raises(UwdetError, match="fractions of the frame"):
        Line("gate", ends)
