"""Scoring with pycocotools itself, so that neither side of a comparison marks its own work."""

import contextlib
import io
from collections.abc import Sequence

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import Split


def coco_map(split: Split, predictions: Sequence[Detections]) -> tuple[float, float]:
    """Return mAP50 and mAP50-95."""

    def records(all_boxes: Sequence[Detections]) -> list[dict]:
        rows = [
            {"image_id": image_id, "category_id": int(boxes.class_ids[row]), "bbox": box, "area": box[2] * box[3]}
            | ({"iscrowd": 0} if boxes.scores is None else {"score": float(boxes.scores[row])})
            for image_id, boxes in enumerate(all_boxes)
            for row, box in enumerate(to_xywh(boxes.xyxy).tolist())
        ]
        return [row | {"id": number} for number, row in enumerate(rows, 1)]

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": index} for index in range(len(split))],
            "categories": [{"id": index} for index in range(len(split.class_names))],
            "annotations": records([image.labels for image in split.images]),
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(records(predictions)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[1]), float(evaluation.stats[0])
