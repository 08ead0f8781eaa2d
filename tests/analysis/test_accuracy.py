import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.analysis.accuracy import score_detections, score_matches
from lightning_uwdet.analysis.matching import find_overlaps, match
from lightning_uwdet.core.boxes import box_iou
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage
from tests.analysis.scored_scenes import NAMES, pycocotools_precision, random_scenes


def one_image(labels, found, scores):
    image = LabelledImage(Path("none.jpg"), 99, 99, Detections(labels, [0] * len(labels)), 1)
    return [image], [Detections(found, [0] * len(found), scores)], ["fish"]


@pytest.mark.parametrize(("rule", "half", "whole"), [("coco", 0.505, 1.0), ("papers", 0.75, 0.995)])
def test_one_of_two_objects_and_a_perfect_class(rule, half, whole):
    boxes = [[0, 0, 10, 10], [50, 50, 70, 70]]
    assert score_detections(*one_image(boxes, boxes[:1], [0.9]), rule=rule).map == pytest.approx(half, abs=1e-4)
    assert score_detections(*one_image(boxes, boxes, [0.9, 0.8]), rule=rule).map == pytest.approx(whole)


def test_six_of_ten_objects_uses_double_precision_recalls():
    boxes = [[20 * index, 0, 20 * index + 10, 10] for index in range(10)]
    assert score_detections(*one_image(boxes, boxes[:6], [0.5] * 6)).map == pytest.approx(61 / 101)


@given(st.integers(0, 10_000), st.sampled_from([4, 40, 400]))
def test_equals_pycocotools_with_ties_crowds_and_sizes(seed, detections):
    images, predictions = random_scenes(seed, 4, detections)
    expected = pycocotools_precision(images, predictions, NAMES)
    overlaps = find_overlaps(images, predictions, len(NAMES))
    for size, areas in enumerate([(0, np.inf), (0, 32**2), (32**2, 96**2), (96**2, np.inf)]):
        accuracy = score_matches(match(overlaps, areas=areas), NAMES, len(images))
        for index, entry in enumerate(accuracy.per_class):
            precision = expected[:, :, index, size]
            assert (-1 if entry.ap is None else entry.ap) == pytest.approx(precision.mean(), abs=1e-9)
            assert (-1 if entry.ap50 is None else entry.ap50) == pytest.approx(precision[0].mean(), abs=1e-9)


def papers_ap_step_by_step(images, predictions, class_id, threshold):
    ranked, objects = [], 0
    for image, found in zip(images, predictions, strict=True):
        truth, found = image.labels[image.labels.class_ids == class_id], found[np.argsort(-found.scores)[:300]]
        found, taken = found[found.class_ids == class_id], set()
        objects += len(truth)
        for score, row in zip(found.scores, box_iou(found.xyxy.astype(float), truth.xyxy.astype(float)), strict=True):
            named = len(row) - 1 - row[::-1].argmax() if len(row) and row.max() >= threshold else None
            ranked.append((score, named is not None and named not in taken))
            taken.add(named)
    hits = np.cumsum([hit for _, hit in sorted(ranked, reverse=True)])
    precision = np.maximum.accumulate(np.r_[1, hits / np.arange(1, len(hits) + 1), 0][::-1])[::-1]
    grid = np.linspace(0, 1, 101)
    return np.trapezoid(np.interp(grid, np.r_[0, hits / objects, 1], precision), grid)


@pytest.mark.parametrize("detections", [40, 400])
def test_papers_rule_equals_its_definition(detections):
    images, predictions = random_scenes(1, 12, detections, tied=False)
    for index, entry in enumerate(score_detections(images, predictions, NAMES, rule="papers").per_class[:2]):
        expected = [papers_ap_step_by_step(images, predictions, index, iou) for iou in np.linspace(0.5, 0.95, 10)]
        assert (entry.ap, entry.ap50) == pytest.approx((np.mean(expected), expected[0]))


def test_precision_and_recall_at_a_given_and_at_the_best_threshold():
    boxes = [[0, 0, 10, 10], [50, 50, 70, 70]]
    case = one_image(boxes, [boxes[0], [30, 30, 40, 40], boxes[1], [80, 0, 90, 9]], [0.9, 0.7, 0.6, 0.2])
    given_one = score_detections(*case, score_threshold=0.7)
    assert (given_one.precision, given_one.recall) == (0.5, 0.5)
    best = score_detections(*case)
    assert (best.precision, best.recall, best.f1) == pytest.approx((2 / 3, 1, 0.8))
    assert 0.2 < best.score_threshold <= 0.6


def test_nothing_found_nothing_labelled_and_no_images():
    assert score_detections(*one_image([[0, 0, 9, 9]], [], [])).map == 0
    unlabelled = score_detections(*one_image([], [[0, 0, 9, 9]], [0.5]))
    assert unlabelled.per_class[0].ap is None
    assert json.loads(json.dumps(unlabelled.to_dict(), allow_nan=False))["map"] == 0
    assert score_detections([], [], ["fish"]).images == 0


def test_table_keeps_a_numeric_class_name():
    images, predictions, _ = one_image([[0, 0, 9, 9]], [[0, 0, 9, 9]], [0.5])
    assert "\n1e3 " in score_detections(images, predictions, ["1e3"]).table()
