"""Time `DetectionAccuracy` beside torchmetrics' own `MeanAveragePrecision`, and check both against pycocotools."""

import time
from pathlib import Path

import numpy as np
import torch
from coco_reference import coco_map
from torchmetrics.detection import MeanAveragePrecision

from lightning_uwdet import Detections
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.training.metrics import DetectionAccuracy

IMAGES, CLASSES, DETECTIONS = 1000, 15, 100


def random_image(random: np.random.Generator, index: int) -> tuple[LabelledImage, Detections]:
    """Return up to 14 objects, and detections scattered around them."""
    corners = random.uniform(0, 500, (random.integers(1, 15), 2))
    xyxy = np.hstack([corners, corners + random.uniform(30, 140, corners.shape)])
    labels = Detections(xyxy, random.integers(CLASSES, size=len(xyxy)))
    near = labels[random.integers(len(labels), size=DETECTIONS)]
    class_ids = np.where(random.random(DETECTIONS) < 0.4, near.class_ids, random.integers(CLASSES, size=DETECTIONS))
    found = Detections(near.xyxy + random.uniform(-12, 12, near.xyxy.shape), class_ids, random.random(DETECTIONS))
    return LabelledImage(Path(f"{index}.jpg"), 640, 640, labels, index), found


def as_tensors(boxes: Detections) -> dict[str, torch.Tensor]:
    """Return boxes as torchmetrics takes them."""
    columns = {"boxes": boxes.xyxy, "labels": boxes.class_ids, "scores": boxes.scores}
    return {name: torch.from_numpy(values) for name, values in columns.items() if values is not None}


def main() -> None:
    """Print both times and scores."""
    random = np.random.default_rng(0)
    images, found = zip(*(random_image(random, index) for index in range(IMAGES)), strict=True)
    split = Split(images, tuple(map(str, range(CLASSES))), tuple(range(CLASSES)))
    tensors = [as_tensors(boxes) for boxes in found], [as_tensors(image.labels) for image in images]
    ours, stock = DetectionAccuracy(split.class_names), MeanAveragePrecision()

    start = time.perf_counter()
    ours.update(found, images)
    our_map = ours.compute().map
    middle = time.perf_counter()
    stock.update(*tensors)
    stock_map = float(stock.compute()["map"])
    end = time.perf_counter()

    reference = coco_map(split, found)[1]
    print(f"DetectionAccuracy     {middle - start:6.2f} s, {abs(our_map - reference):.0e} from pycocotools")
    print(f"MeanAveragePrecision  {end - middle:6.2f} s, {abs(stock_map - reference):.0e} from pycocotools")
    print(f"{(end - middle) / (middle - start):.0f}x faster")


if __name__ == "__main__":
    main()
