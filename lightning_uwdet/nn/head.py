"""The anchor-free detection head and the decoding of its outputs."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_uwdet.nn.layers import Fusable

STRIDES = (8, 16, 32)


class RawOutput(NamedTuple):
    """One set of towers' outputs for all `A` anchors: row by row, finest level first.

    Attributes:
        distances: `(B, A, 4 * bins)`: left, top, right and bottom in cells, or logits over bins for each.
        logits: `(B, A, classes)`.
    """

    distances: Tensor
    logits: Tensor


class Anchors(NamedTuple):
    """The cells of all levels.

    Attributes:
        centres: `(A, 2)` x and y in pixels.
        strides: `(A, 1)` cell sizes in pixels.
    """

    centres: Tensor
    strides: Tensor


def make_anchors(height: int, width: int, device: torch.device) -> Anchors:
    """Return the anchors of an input of this size."""
    centres, strides = [], []
    for stride in STRIDES:
        columns, rows = (torch.arange(side // stride, device=device) + 0.5 for side in (width, height))
        centres.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).flatten(0, 1) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return Anchors(torch.cat(centres), torch.cat(strides))


def decode_boxes(distances: Tensor, anchors: Anchors) -> Tensor:
    """Turn `(..., A, 4 * bins)` outputs into `(..., A, 4)` boxes in pixels."""
    bins = distances.shape[-1] // 4
    if bins > 1:
        steps = torch.arange(bins, device=distances.device, dtype=distances.dtype)
        distances = distances.unflatten(-1, (4, bins)).softmax(-1) @ steps
    pixels = distances * anchors.strides
    return torch.cat([anchors.centres - pixels[..., :2], anchors.centres + pixels[..., 2:]], dim=-1)


class Towers(nn.Module):
    """For each level, an optional shared trunk and then a box tower and a class tower.

    Args:
        widths: The channels of each level. With a single width, one pair of towers serves all levels.
        box_tower: Builds a level's box tower from its width. It ends in a plain convolution.
        class_tower: Likewise.
        trunks: For each level, layers that come before both towers.
    """

    def __init__(
        self,
        widths: Sequence[int],
        box_tower: Callable[[int], nn.Sequential],
        class_tower: Callable[[int], nn.Sequential],
        trunks: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(trunks)
        self.box_towers = nn.ModuleList(box_tower(width) for width in widths)
        self.class_towers = nn.ModuleList(class_tower(width) for width in widths)
        for box, classes, stride in zip(self.box_towers, self.class_towers, STRIDES, strict=False):
            box_bias, class_bias = (list(tower.parameters())[-1] for tower in (box, classes))
            nn.init.constant_(box_bias, 2.0)
            # The prior is five objects in a 640-pixel image, so that the first steps do not drown in background.
            nn.init.constant_(class_bias, math.log(5 / len(class_bias) / (640 / stride) ** 2))

    def forward(self, features: Sequence[Tensor]) -> RawOutput:
        shared = [trunk(level) for trunk, level in zip(self.trunks, features, strict=False)] or features

        def run(towers: nn.ModuleList) -> Tensor:
            maps = (tower(level) for tower, level in zip(cycle(towers), shared))
            return torch.cat([output.permute(0, 2, 3, 1).flatten(1, 2) for output in maps], dim=1)

        return RawOutput(run(self.box_towers), run(self.class_towers))


class Head(Fusable):
    """One-to-many towers, and with `nms_free` a one-to-one copy that is the one deployed (YOLO26)."""

    def __init__(self, towers: Towers, *, nms_free: bool = False) -> None:
        super().__init__()
        self.one_to_many: Towers | None = towers
        self.one_to_one = copy.deepcopy(towers) if nms_free else None

    def forward(self, features: Sequence[Tensor]) -> tuple[RawOutput, ...]:
        """Return each set of towers' outputs; the last is the one to decode."""
        outputs = () if self.one_to_many is None else (self.one_to_many(features),)
        if self.one_to_one is None:
            return outputs
        return (*outputs, self.one_to_one([level.detach() for level in features]))

    def fuse(self) -> None:
        """Drop the towers that serve training alone."""
        if self.one_to_one is not None:
            self.one_to_many = None
