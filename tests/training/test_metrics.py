import numpy as np
import pytest

from benchmarks.coco_reference import coco_map
from lightning_uwdet import DetectionDataModule, Detections
from lightning_uwdet.training.metrics import DetectionAccuracy


def test_batches_add_up_to_pycocotools_score(scenes):
    split, random = DetectionDataModule(scenes).split("train"), np.random.default_rng(0)
    predictions = []
    for image in split.images:
        near = image.labels[random.integers(len(image.labels), size=4)]
        predictions.append(Detections(near.xyxy + random.uniform(-3, 3, (4, 4)), near.class_ids, random.random(4)))
    metric = DetectionAccuracy(split.class_names)
    metric.update(predictions[:10], split.images[:10])
    assert metric(predictions[8:], split.images[8:]).images == 8
    accuracy = metric.compute()
    assert (accuracy.map50, accuracy.map) == pytest.approx(coco_map(split, predictions), abs=1e-6)
    assert 0.1 < accuracy.map < 0.9
    metric.reset()
    assert not metric.results
