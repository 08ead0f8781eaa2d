"""From a score for every anchor and class to the few boxes that are reported."""

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import suppress_overlaps
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.letterbox import Letterbox

MAP_SCORE_THRESHOLD = 0.001
"""Low enough that a precision-recall curve reaches its end."""

MAX_NMS_CANDIDATES = 30_000


def select_detections(
    boxes: Array, scores: Array, letterbox: Letterbox, card: ModelCard, *, nms: bool, multi_label: bool
) -> Detections:
    """Threshold, suppress and map back one image's network outputs.

    Args:
        boxes: `(A, 4)`, in canvas pixels.
        scores: `(A, classes)` probabilities.
        letterbox: How the image was placed on the canvas.
        card: Gives the thresholds.
        nms: False for a one-to-one head, whose best (anchor, class) pairs are final as they are.
        multi_label: Under `nms`, keep every class of an anchor, not only its best.
    """
    anchors, class_ids = np.divmod(np.flatnonzero(scores >= card.score_threshold), scores.shape[1])
    if nms and not multi_label:
        anchors = np.unique(anchors)
        class_ids = scores[anchors].argmax(axis=1)
    confidences = scores[anchors, class_ids]
    best = _best_first(confidences, MAX_NMS_CANDIDATES if nms else card.max_detections)
    if nms:
        best = best[suppress_overlaps(boxes[anchors[best]], class_ids[best], card.iou_threshold, card.max_detections)]
    return Detections(letterbox.to_original(boxes[anchors[best]]), class_ids[best], confidences[best])


def _best_first(scores: Array, limit: int) -> Array:
    top = np.argpartition(-scores, limit)[:limit] if len(scores) > limit else np.arange(len(scores))
    return top[np.argsort(-scores[top])]
