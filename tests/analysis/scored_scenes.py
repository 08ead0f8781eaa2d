"""Random labels with predictions near them, and pycocotools' answer for them."""

from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage

NAMES = ("fish", "crab", "absent")


def random_scenes(seed, count, detections, *, tied=True):
    """Crowded boxes on a coarse grid, so that overlaps tie, and areas fall on the limits of the size ranges."""
    random = np.random.default_rng(seed)

    def boxes(number):
        corners = random.integers(0, 5, (number, 2)) * 8
        return np.hstack([corners, corners + random.choice([16, 24, 32, 48, 96, 112], (number, 1))])

    images, predictions = [], []
    for image_id in random.permutation(count).tolist():
        labels, regions = (Detections(boxes(n), random.integers(0, 2, n)) for n in random.integers(0, [12, 3]))
        images.append(LabelledImage(Path(f"frame{image_id}.jpg"), 160, 160, labels, image_id, regions))
        number = random.integers(0, detections)
        scores = random.random(number).round(1) if tied else random.random(number)
        shifted = boxes(number) + random.integers(-1, 2, (number, 4)) * 2
        predictions.append(Detections(shifted, random.choice(3, number, p=[0.7, 0.2, 0.1]), scores))
    return images, predictions


def pycocotools_precision(images, predictions, names):
    """COCOeval's precision array at 100 detections: IoU threshold, recall, class, size range."""

    def annotations(image, boxes, **more):
        for index, box in enumerate(to_xywh(boxes.xyxy.astype(float)).tolist()):
            entry = {"image_id": image.image_id, "category_id": int(boxes.class_ids[index]), "bbox": box, **more}
            yield entry | {"area": box[2] * box[3], "score": 1 if boxes.scores is None else float(boxes.scores[index])}

    def index(entries):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image.image_id} for image in images],
            "categories": [{"id": number} for number in range(len(names))],
            "annotations": [entry | {"id": number} for number, entry in enumerate(entries, 1)],
        }
        coco.createIndex()
        return coco

    truth = [entry for image in images for entry in annotations(image, image.labels, iscrowd=0)]
    truth += [entry for image in images for entry in annotations(image, image.ignored, iscrowd=1)]
    found = [entry for pair in zip(images, predictions, strict=True) for entry in annotations(*pair)]
    scorer = COCOeval(index(truth), index(found), "bbox")
    scorer.params.maxDets = [100]
    scorer.evaluate()
    scorer.accumulate()
    return scorer.eval["precision"][..., 0]
