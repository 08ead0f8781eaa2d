import numpy as np
import pytest

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.letterbox import Letterbox
from lightning_uwdet.runtime.selection import select_detections

BOXES = np.array([[0, 0, 20, 20], [1, 0, 21, 20], [40, 40, 70, 60]], np.float32)
SCORES = np.array([[0.9, 0.4], [0.8, 0.1], [0.1, 0.3]], np.float32)


@pytest.mark.parametrize(
    ("nms", "multi_label", "expected"),
    [(True, False, [0.9, 0.3]), (True, True, [0.9, 0.4, 0.3]), (False, False, [0.9, 0.8, 0.4, 0.3])],
)
def test_each_rule_keeps_its_boxes_in_the_original_image(nms, multi_label, expected):
    card, letterbox = ModelCard("any", ("a", "b"), 64), Letterbox.fit(128, 128, 64)
    found = select_detections(BOXES, SCORES, letterbox, card, nms=nms, multi_label=multi_label)
    assert found.scores == pytest.approx(expected)
    assert found.xyxy[-1].tolist() == [80, 80, 128, 120]
