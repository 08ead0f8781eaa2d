from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lightning_uwdet.analysis.accuracy import score_detections
from lightning_uwdet.analysis.assessment import assess
from lightning_uwdet.analysis.bootstrap import draw_weights, weighted_ap
from lightning_uwdet.analysis.matching import find_overlaps, match
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage, Split
from tests.analysis.scored_scenes import NAMES, random_scenes


def assessed(images, predictions, **options):
    return assess(Split(tuple(images), NAMES, (0, 1, 2)), predictions, **options)


@pytest.mark.parametrize("rule", ["coco", "papers"])
def test_a_resample_scores_as_its_images_repeated(rule):
    images, predictions = random_scenes(3, 15, 150, tied=False)
    weights = draw_weights(len(images))[:4]
    matches = match(find_overlaps(images, predictions, len(NAMES)), rule)
    for row, counts in enumerate(weights):
        drawn = np.arange(len(images)).repeat(counts)
        copies = [replace(images[index], image_id=number) for number, index in enumerate(drawn)]
        expected = score_detections(copies, [predictions[index] for index in drawn], NAMES, rule=rule)
        for entry, own in zip(expected.per_class[:2], matches, strict=False):
            assert weighted_ap(own, weights, rule)[row].mean() == pytest.approx(entry.ap)


def test_interval_holds_the_score_and_narrows_with_more_images():
    widths = []
    for count in (25, 400):
        result = assessed(*random_scenes(0, count, 30, tied=False))
        low, high = result.intervals.map50
        assert low < result.accuracy.map50 < high
        assert result.intervals.per_class[2] is None
        widths.append(high - low)
    assert 2.5 < widths[0] / widths[1] < 6.5  # four, by the square root of the count


def test_unseen_equals_scoring_those_images_alone():
    images, predictions = random_scenes(5, 20, 30)
    result = assessed(images, predictions, leaked=np.arange(20) < 8, score_threshold=0.3)
    assert result.leaked == 8
    assert result.unseen == score_detections(images[8:], predictions[8:], NAMES, score_threshold=0.3)
    assert assessed(images, predictions, leaked=np.ones(20, bool)).unseen is None


def test_confusion_and_worst_images():
    a, b, c, d, region = ([50 * n, 0, 50 * n + 20, 20] for n in range(5))
    labels = Detections([a, b, c], [0, 0, 1])
    images = [LabelledImage(Path("x.jpg"), 300, 99, labels, n, Detections([region], [0])) for n in range(2)]
    # Right, though a surer box of the wrong class covers it too; confused; too weak; stray; in an ignored region.
    flawed = Detections([a, a, b, c, d, region], [0, 1, 1, 1, 0, 0], [0.6, 0.9, 0.9, 0.1, 0.9, 0.9])
    mistakes = assessed(images, [replace(labels, scores=[0.9] * 3), flawed], score_threshold=0.5).mistakes
    assert mistakes.confusion.tolist() == [[3, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0]]
    assert (mistakes.misses.tolist(), mistakes.false_alarms.tolist()) == ([0, 2], [0, 3])
    assert mistakes.worst_images(5) == [1]
