import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from lightning_uwdet import Detections
from lightning_uwdet.core.boxes import box_iou, suppress_overlaps
from lightning_uwdet.core.letterbox import PAD_VALUE, Letterbox

seeds = st.integers(0, 2**32 - 1)


def random_boxes(random, count):
    corners = random.uniform(0, 80, (count, 2))
    return np.hstack([corners, corners + random.uniform(1, 60, (count, 2))])


@given(seeds)
def test_iou_equals_torchvision(seed):
    random = np.random.default_rng(seed)
    first, second = random_boxes(random, 7), random_boxes(random, 5)
    assert box_iou(first, second) == pytest.approx(ops.box_iou(torch.tensor(first), torch.tensor(second)).numpy())


@given(seeds, st.integers(0, 400), st.integers(1, 60), st.sampled_from([0.1, 0.45, 0.7]))
def test_suppression_equals_torchvision(seed, count, limit, threshold):
    random = np.random.default_rng(seed)
    boxes, class_ids = random_boxes(random, count), random.integers(3, size=count)
    scores = torch.arange(count, 0, -1).double()
    expected = ops.batched_nms(torch.tensor(boxes), scores, torch.tensor(class_ids), threshold)[:limit]
    assert suppress_overlaps(boxes, class_ids, threshold, limit).tolist() == expected.tolist()


@given(st.integers(1, 5000), st.integers(1, 5000), st.sampled_from([64, 320, 640]))
def test_letterbox_maps_boxes_there_and_back(width, height, size):
    letterbox = Letterbox.fit(width, height, size)
    boxes = np.array([[0, 0, width, height], [width / 4, height / 3, width / 2, height / 2]], np.float32)
    assert max(letterbox.canvas) == size
    assert all(side % 32 == 0 for side in letterbox.canvas)
    assert letterbox.to_original(letterbox.to_canvas(boxes)) == pytest.approx(boxes, abs=0.02)


def test_letterbox_puts_pixels_where_it_puts_boxes():
    image = np.zeros((300, 1000, 3), np.uint8)
    image[100:200, 400:700] = 255
    letterbox = Letterbox.fit(1000, 300, 160)
    canvas = letterbox.apply(image)
    rows, columns = np.nonzero(canvas[..., 0] > 200)
    expected = letterbox.to_canvas(np.array([[400, 100, 700, 200]], np.float32))[0]
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(expected, abs=1)
    assert (canvas[0] == PAD_VALUE).all()


def test_detections_refuse_columns_of_different_lengths():
    with pytest.raises(ValueError, match="scores"):
        Detections(np.zeros((2, 4)), [0, 1], [0.5])
