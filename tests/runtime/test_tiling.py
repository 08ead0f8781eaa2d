import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from lightning_uwdet import UwdetError
from lightning_uwdet.core.boxes import box_iou, clip_boxes
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.runtime.tiling import Tiling

TILING = Tiling(200)


def detect(truth, size, *, smallest_in_whole, seed=0):
    """Merge what a detector with slightly unsteady boxes reports of each view."""
    random, regions, found = np.random.default_rng(seed), TILING.regions(*size), []
    for region in regions:
        visible = clip_boxes(np.array(truth, np.float32), *region)
        sides = visible[:, 2:] - visible[:, :2]
        is_seen = (sides.min(axis=1) >= 3) & (sides.max(axis=1) >= (smallest_in_whole if region == regions[-1] else 0))
        boxes = visible[is_seen] - 2 * region[:2] + random.uniform(-0.4, 0.4, (is_seen.sum(), 4))
        found.append(Detections(boxes, np.zeros(len(boxes)), random.uniform(0.3, 0.9, len(boxes))))
    return TILING.merge(regions, found)


def assert_each_once(found, truth):
    assert len(found) == len(truth)
    iou = box_iou(found.xyxy, np.array(truth, np.float32))
    assert iou[linear_sum_assignment(-iou)].min() > 0.7
    assert (np.diff(found.scores) <= 0).all()


@given(st.integers(1, 3000), st.integers(64, 700), st.floats(0.05, 0.5))
def test_tiles_cover_the_picture_and_overlap_as_asked(width, size, overlap):
    *tiles, whole = Tiling(size, overlap).regions(width, 50)
    assert whole == (0, 0, width, 50)
    assert bool(tiles) == (width > size)
    if tiles:
        lefts, _, rights, _ = np.array(tiles).T
        assert (lefts[0], rights[-1], set(rights - lefts)) == (0, width, {size})
        assert (rights[:-1] - lefts[1:]).min() >= overlap * size - 1e-6


@pytest.mark.parametrize("smallest_in_whole", [0, 100, 10_000])
@given(st.integers(0, 10_000))
def test_objects_of_any_size_on_any_seam_are_found_once(smallest_in_whole, seed):
    random, truth = np.random.default_rng(seed), np.empty((0, 4))
    for longest in (450, 250, 120, 120, 60, 60, *[30] * 40):
        sides = random.uniform(12, longest, 2)
        corner = random.uniform(0, (900, 700) - sides)
        box = np.array([[*corner, *(corner + sides)]])
        truth = truth if box_iou(box, truth).any() else np.concatenate([truth, box])
    assert_each_once(detect(truth, (900, 700), smallest_in_whole=smallest_in_whole, seed=seed), truth)


@pytest.mark.parametrize("smallest_in_whole", [0, 100, 10_000])
@pytest.mark.parametrize(
    "truth",
    [
        [(100, 20, 260, 60), (100, 45, 260, 85)],
        [(20, 20, 340, 180), (170, 90, 190, 110), (185, 40, 215, 60)],
    ],
    ids=["side by side", "in front of a large one"],
)
def test_neighbours_on_a_seam_stay_apart(truth, smallest_in_whole):
    assert_each_once(detect(truth, (360, 200), smallest_in_whole=smallest_in_whole), truth)


def test_an_object_that_two_tiles_name_differently_takes_the_surer_name():
    found = [Detections([[170, 50, 190, 70]], [0], [0.4]), Detections([[10, 50, 30, 70]], [1], [0.8])]
    merged = TILING.merge(TILING.regions(360, 200), [*found, Detections.empty(scored=True)])
    assert (merged.class_ids.tolist(), merged.xyxy.tolist()) == ([1], [[170, 50, 190, 70]])


def test_an_empty_picture_and_a_senseless_tile():
    assert not len(TILING.merge(TILING.regions(360, 200), [Detections.empty(scored=True)] * 3))
    with pytest.raises(UwdetError, match="tile must be at least 64"):
        Tiling(4)
