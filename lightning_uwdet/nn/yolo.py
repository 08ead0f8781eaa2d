"""YOLOv8, YOLO11 and YOLO26, assembled from their published layer tables."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_uwdet.nn.head import Head, Towers
from lightning_uwdet.nn.layers import ConvUnit, SplitWrapper
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.slots import SlotFiller, Stage
from lightning_uwdet.nn.yolo_layers import (
    AttentionBlock,
    Bottleneck,
    DeepBottleneck,
    PixelAttention,
    PyramidPooling,
    SplitStack,
)

InnerKind = Literal["shallow", "full", "plain", "deep", "attentive"]


@dataclass(frozen=True)
class YoloDesign:
    """One row of the family.

    Attributes:
        version: 8, 11 or 26.
        widths: The channels at strides 2, 4, 8, 16 and 32.
        all_deep: Use deep bottlenecks wherever smaller scales use shallow ones.
    """

    version: int
    widths: tuple[int, int, int, int, int]
    all_deep: bool = False

    def inner_kind(self, stage: str) -> InnerKind:
        """Return the kind of bottleneck in a stage."""
        in_neck = "_" in stage
        if self.version == 8:
            return "plain" if in_neck else "full"
        if self.version == 26 and in_neck:
            return "attentive" if stage == "down_p5" else "deep"
        return "deep" if self.all_deep or stage in ("p4", "p5", "down_p5") else "shallow"

    def build(self, classes: int, slots: SlotFiller, *, class_towers: str | None) -> Network:
        """Assemble the network."""
        backbone = YoloBackbone(self, slots)
        context = _context(self, slots)
        neck = YoloNeck(self, slots, backbone.p3.channels)
        dense = class_towers == "dense" if class_towers else self.version == 8
        return Network(backbone, context, neck, _head(self, classes, dense=dense))


class YoloBackbone(nn.Module):
    """Layers 0 to 9."""

    def __init__(self, design: YoloDesign, slots: SlotFiller) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = design.widths
        is_v8 = design.version == 8

        def stage(name: str, in_channels: int, width: int, out_channels: int) -> Stage:
            entry = ConvUnit(in_channels, width, 3, stride=2)
            repeats = 2 if is_v8 and name in ("p3", "p4") else 1
            body = _split_stack(design, slots, name, width, out_channels, width // 2, repeats)
            return slots.stage(name, body, out_channels, entry)

        self.stem = ConvUnit(3, c1, 3, stride=2)
        self.p2 = stage("p2", c1, c2, c2 if is_v8 else 2 * c2)
        self.p3 = stage("p3", self.p2.channels, c3, c3 if is_v8 else 2 * c3)
        self.p4 = stage("p4", self.p3.channels, c4, c4)
        self.p5 = stage("p5", c4, c5, c5)
        self.pooling = PyramidPooling(c5, residual=design.version == 26)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        p3 = self.p3(self.p2(self.stem(images)))  # stride 8
        p4 = self.p4(p3)  # stride 16
        return p3, p4, self.pooling(self.p5(p4))  # stride 32


class YoloNeck(nn.Module):
    """Layers 11 to 22: a top-down pass, then a bottom-up one."""

    def __init__(self, design: YoloDesign, slots: SlotFiller, p3_channels: int) -> None:
        super().__init__()
        c3, c4, c5 = design.widths[2:]

        def stage(name: str, in_channels: int, width: int) -> Stage:
            return slots.stage(name, _split_stack(design, slots, name, in_channels, width, width // 2, 1), width)

        self.upsample_p5 = slots.upsampler(c5)
        self.up_p4 = stage("up_p4", c5 + c4, c4)
        self.upsample_p4 = slots.upsampler(c4)
        self.up_p3 = stage("up_p3", c4 + p3_channels, c3)
        self.downsample_p3 = ConvUnit(c3, c3, 3, stride=2)
        self.down_p4 = stage("down_p4", c3 + c4, c4)
        self.downsample_p4 = ConvUnit(c4, c4, 3, stride=2)
        self.down_p5 = stage("down_p5", c4 + c5, c5)

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        between = self.up_p4(torch.cat([self.upsample_p5(p5), p4], dim=1))  # stride 16
        fine = self.up_p3(torch.cat([self.upsample_p4(between), p3], dim=1))  # stride 8
        middle = self.down_p4(torch.cat([self.downsample_p3(fine), between], dim=1))  # stride 16
        coarse = self.down_p5(torch.cat([self.downsample_p4(middle), p5], dim=1))  # stride 32
        return fine, middle, coarse


def _split_stack(
    design: YoloDesign, slots: SlotFiller, stage: str, in_channels: int, out_channels: int, hidden: int, repeats: int
) -> SplitStack:
    unit = slots.factory(f"{stage}_unit")
    kind = design.inner_kind(stage)

    def inner(width: int) -> nn.Module:
        if kind == "deep":
            return DeepBottleneck(width, unit)
        if kind in ("full", "plain"):
            return Bottleneck(width, width, unit, residual=kind == "full")
        shallow = Bottleneck(width, width // 2, unit)
        return nn.Sequential(shallow, AttentionBlock(width)) if kind == "attentive" else shallow

    return SplitStack(in_channels, out_channels, hidden, inner, repeats)


def _context(design: YoloDesign, slots: SlotFiller) -> Stage:
    channels = design.widths[-1]
    if replacement := slots.factory("context"):
        body = replacement(channels)
    elif design.version == 8:
        body = nn.Identity()
    else:
        attention = slots.factory("context_unit") or PixelAttention
        body = SplitWrapper(channels, lambda half: AttentionBlock(half, attention))
    return slots.stage("context", body, channels)


def _head(design: YoloDesign, classes: int, *, dense: bool) -> Head:
    widths = design.widths[2:]
    bins = 1 if design.version == 26 else 16
    box_width = max(16, widths[0] // 4, 4 * bins)
    class_width = max(widths[0], min(classes, 100))

    def dense_tower(width: int, hidden: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(ConvUnit(width, hidden, 3), ConvUnit(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1))

    def separable(width: int) -> nn.Sequential:
        return nn.Sequential(ConvUnit(width, width, 3, groups=width), ConvUnit(width, class_width))

    def class_tower(width: int) -> nn.Sequential:
        if dense:
            return dense_tower(width, class_width, classes)
        return nn.Sequential(separable(width), separable(class_width), nn.Conv2d(class_width, classes, 1))

    towers = Towers(widths, lambda width: dense_tower(width, box_width, 4 * bins), class_tower)
    return Head(towers, nms_free=design.version == 26)
