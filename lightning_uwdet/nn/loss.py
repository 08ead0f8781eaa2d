"""The detection loss: CIoU for boxes, cross-entropy for classes, and a term on the four distances."""

import torch
from torch import Tensor
from torch.nn import functional

from lightning_uwdet.nn.assigner import Targets, assign, complete_iou
from lightning_uwdet.nn.head import Anchors, RawOutput, decode_boxes, make_anchors

TERMS = ("box_loss", "class_loss", "distance_loss")
BOX_GAIN, CLASS_GAIN, DISTANCE_GAIN = 7.5, 0.5, 1.5


def detection_loss(
    outputs: tuple[RawOutput, ...],
    targets: Targets,
    height: int,
    width: int,
    *,
    needs_nms: bool,
    progress: float,
    class_gain: float = CLASS_GAIN,
) -> tuple[Tensor, Tensor]:
    """Return the loss to minimise, and the deployed towers' three `TERMS` for logging.

    Args:
        outputs: The network's.
        targets: The batch's objects.
        height: Of the input, in pixels.
        width: Likewise.
        needs_nms: False if the deployed towers are one-to-one.
        progress: The share of the run that is done. A dual head's weight moves to its one-to-one towers with it.
        class_gain: The weight of the class term.
    """
    deployed = loss_terms(outputs[-1], targets, height, width, one_to_one=not needs_nms, class_gain=class_gain)
    if len(outputs) == 1:
        return deployed.sum(), deployed.detach()
    many_share = 0.1 + 0.7 * (1 - progress)
    one_to_many = loss_terms(outputs[0], targets, height, width, class_gain=class_gain)
    return many_share * one_to_many.sum() + (1 - many_share) * deployed.sum(), deployed.detach()


def loss_terms(
    output: RawOutput,
    targets: Targets,
    height: int,
    width: int,
    *,
    one_to_one: bool = False,
    class_gain: float = CLASS_GAIN,
) -> Tensor:
    """Return one set of towers' `TERMS` with their gains, computed in float32 whatever the network's precision."""
    with torch.autocast(output.logits.device.type, enabled=False):
        distances, logits = output.distances.float(), output.logits.float()
        anchors = make_anchors(height, width, logits.device)
        boxes = decode_boxes(distances.detach(), anchors)
        chosen = assign(boxes, logits, anchors.centres, targets, top_k=7 if one_to_one else 10, unique=one_to_one)

        cells = Anchors(*(values[chosen.anchors % len(values)] for values in anchors))
        predicted = distances.flatten(0, 1).index_select(0, chosen.anchors)
        true_boxes = targets.xyxy[chosen.objects]
        box = 1 - complete_iou(decode_boxes(predicted, cells) / cells.strides, true_boxes / cells.strides)
        true_distances = torch.cat([cells.centres - true_boxes[:, :2], true_boxes[:, 2:] - cells.centres], dim=1)
        if predicted.shape[1] > 4:
            distance = _distribution_loss(predicted, true_distances / cells.strides)
        else:
            error = (predicted * cells.strides - true_distances).abs()
            distance = (error[:, 0::2] / width + error[:, 1::2] / height).sum(1) / 4

        # Cross-entropy with label y is softplus(x) - x y, so no dense tensor of labels is needed.
        labelled = chosen.anchors * logits.shape[2] + targets.class_ids[chosen.objects].clamp(min=0)
        background = (functional.softplus(logits).sum(2) * ~chosen.ignored).sum()
        classes = background - (logits.flatten().index_select(0, labelled) * chosen.weights).sum()

        box, distance = (box * chosen.weights).sum(), (distance * chosen.weights).sum()
        terms = torch.stack([BOX_GAIN * box, class_gain * classes, DISTANCE_GAIN * distance])
        return terms / chosen.weights.sum().clamp(min=1)


def _distribution_loss(logits: Tensor, cells: Tensor) -> Tensor:
    """Distribution focal loss (Li et al., 2020) of `(E, 4 * bins)` logits against `(E, 4)` distances."""
    bins = logits.shape[1] // 4
    steps = torch.arange(bins, device=logits.device)
    wanted = (1 - (cells.clamp(0, bins - 1.01)[..., None] - steps).abs()).clamp(min=0)
    return -(logits.unflatten(1, (4, bins)).log_softmax(2) * wanted).sum(2).mean(1)
