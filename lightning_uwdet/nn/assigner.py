"""Task-aligned assignment (Feng et al., TOOD, 2021): which anchors learn which objects.

The batch's objects form one flat list, so a crowded image does not make every image pay for its count. Nothing here
loops over images or reads a value back from the device.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

MIN_CANDIDATE_SIDE = 16.0
"""Smaller boxes count as this large when anchors are sought inside them, so that every object gets some."""


class Targets(NamedTuple):
    """All `N` objects of a batch.

    Attributes:
        images: `(N,)` the image that each belongs to.
        class_ids: `(N,)`; negative for a region to ignore.
        xyxy: `(N, 4)` in input pixels.
    """

    images: Tensor
    class_ids: Tensor
    xyxy: Tensor


class Assignment(NamedTuple):
    """`E` entries that name anchors. An anchor's entries' weights add up to its soft label; many weights are zero.

    Attributes:
        anchors: `(E,)` indices into the batch's flattened `(B * A)` anchors.
        objects: `(E,)` indices into the targets.
        weights: `(E,)`.
        ignored: `(B, A)` true for anchors that lie in an ignored region and have no object.
    """

    anchors: Tensor
    objects: Tensor
    weights: Tensor
    ignored: Tensor


def complete_iou(first: Tensor, second: Tensor, eps: float = 1e-7) -> Tensor:
    """Return the CIoU (Zheng et al., 2020) of `(..., 4)` boxes that broadcast against each other."""
    left1, top1, right1, bottom1 = first.unbind(-1)
    left2, top2, right2, bottom2 = second.unbind(-1)
    width1, height1 = right1 - left1, bottom1 - top1 + eps
    width2, height2 = right2 - left2, bottom2 - top2 + eps
    shared = (right1.minimum(right2) - left1.maximum(left2)).clamp(min=0)
    shared = shared * (bottom1.minimum(bottom2) - top1.maximum(top2)).clamp(min=0)
    iou = shared / (width1 * height1 + width2 * height2 - shared + eps)
    diagonal = (right1.maximum(right2) - left1.minimum(left2)) ** 2
    diagonal = diagonal + (bottom1.maximum(bottom2) - top1.minimum(top2)) ** 2 + eps
    distance = ((left2 + right2 - left1 - right1) ** 2 + (top2 + bottom2 - top1 - bottom1) ** 2) / 4
    aspect = (4 / math.pi**2) * ((width2 / height2).atan() - (width1 / height1).atan()) ** 2
    return iou - distance / diagonal - aspect * (aspect / (aspect - iou + 1 + eps)).detach()


@torch.no_grad()
def assign(boxes: Tensor, logits: Tensor, centres: Tensor, targets: Targets, *, top_k: int, unique: bool) -> Assignment:
    """Give each object the anchors that already predict it best.

    Args:
        boxes: `(B, A, 4)` predicted boxes in pixels.
        logits: `(B, A, classes)`.
        centres: `(A, 2)` anchor centres in pixels.
        targets: At least one row; a zero-size ignored region serves for a batch without objects.
        top_k: How many anchors each object picks.
        unique: Leave each object only its best anchor, for a one-to-one head.
    """
    batch, count = logits.shape[:2]
    is_object = (targets.class_ids >= 0)[:, None]
    inside = _centres_inside(centres, targets.xyxy, is_object * MIN_CANDIDATE_SIDE)
    candidate = inside & is_object

    # Coordinates first, so that each of the many elementwise steps reads contiguous memory.
    predicted = boxes.permute(2, 0, 1).contiguous()[:, targets.images].permute(1, 2, 0)
    overlap = complete_iou(targets.xyxy[:, None], predicted).clamp_(min=0).mul_(candidate)  # (N, A)
    probability = logits.transpose(1, 2)[targets.images, targets.class_ids.clamp(min=0)].sigmoid_()
    alignment = probability.sqrt_().mul_(overlap.square().pow_(3))

    picks = alignment.topk(min(top_k, count), dim=1, sorted=False).indices  # (N, k)
    picked = candidate.gather(1, picks).flatten().float()
    anchors = (targets.images[:, None] * count + picks).flatten()
    pickers = torch.arange(len(picks), device=picks.device)[:, None].expand_as(picks).flatten()
    claims = picked.new_zeros(batch * count).index_add_(0, anchors, picked)[anchors]
    objects = torch.where(claims > 1, _most_overlapping(overlap, targets.images, batch)[anchors], pickers)

    entry_alignment = alignment[objects, picks.flatten()] * picked
    best_alignment = _max_per_object(entry_alignment, objects, len(picks))
    shares = picked / claims.clamp(min=1)
    if unique:
        # Among equally good anchors the first wins, and it may have several entries.
        order = torch.where((entry_alignment == best_alignment) & (picked > 0), batch * count - anchors, 0)
        shares = shares * (order == _max_per_object(order, objects, len(picks)))
    best_overlap = _max_per_object(overlap[objects, picks.flatten()] * (shares > 0), objects, len(picks))
    weights = shares * entry_alignment * best_overlap / (best_alignment + 1e-9)

    covered = weights.new_zeros(batch, count).index_add_(0, targets.images, (inside & ~is_object).float())
    taken = weights.new_zeros(batch * count).index_add_(0, anchors, shares).view(batch, count)
    return Assignment(anchors, objects, weights, (covered > 0) & (taken == 0))


def _centres_inside(centres: Tensor, xyxy: Tensor, min_side: Tensor) -> Tensor:
    middle = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    reach = (xyxy[:, 2:] - xyxy[:, :2]).maximum(min_side) / 2
    x, y = centres.T.contiguous()
    return ((x - middle[:, :1]).abs_() < reach[:, :1]) & ((y - middle[:, 1:]).abs_() < reach[:, 1:])


def _most_overlapping(overlap: Tensor, images: Tensor, batch: int) -> Tensor:
    """Return, for each of the `(B * A)` anchors, the object of its image with the highest overlap."""
    # Non-negative floats order as their bits do, so one integer maximum yields the winner's index in its low half.
    last = len(overlap) - 1
    keys = overlap.view(torch.int32).long() << 32 | torch.arange(last, -1, -1, device=overlap.device)[:, None]
    best = keys.new_zeros(batch, keys.shape[1]).scatter_reduce_(0, images[:, None].expand_as(keys), keys, "amax")
    return last - (best.flatten() & 0xFFFFFFFF)


def _max_per_object(values: Tensor, objects: Tensor, count: int) -> Tensor:
    """Return, for each entry, the highest value among the entries of its object."""
    return values.new_zeros(count).scatter_reduce_(0, objects, values, "amax")[objects]
