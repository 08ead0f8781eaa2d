"""The project's own detectors: a pretrained backbone under a narrow, additive neck and a light head."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from lightning_uwdet.nn.head import STRIDES, Head, Towers
from lightning_uwdet.nn.layers import BlockFactory, ConvUnit
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.slots import SlotFiller, Stage
from lightning_uwdet.nn.timm_backbone import absorb_standardization, create_features, wrap_backbone

ReluUnit = partial(ConvUnit, activation=nn.ReLU)
LinearUnit = partial(ConvUnit, activation=nn.Identity)

DISTANCE_BINS = 16
IOU_THRESHOLD = 0.55
"""For suppression. YOLO's 0.7 lets a second, looser box of an object through, which costs AP and inflates counts."""


@dataclass(frozen=True)
class UwdetDesign:
    """One size of the family.

    Attributes:
        backbone: A timm model.
        width: Of the neck and the head.
        skipped_blocks: Closing residual blocks of that backbone, left out for speed. The layers before them are not
            disturbed, whereas removing channels or earlier blocks spoils the pretrained features.
    """

    backbone: str
    width: int
    skipped_blocks: tuple[str, ...] = ()

    def build(self, classes: int, slots: SlotFiller, *, backbone: str | None, pretrained: bool | str) -> Network:
        """Assemble the network, on its own backbone or the whole of the one named."""
        features = create_features(backbone or self.backbone, pretrained)
        if backbone is None:
            absorb_standardization(features)
            for name in self.skipped_blocks:
                features.set_submodule(name, nn.Identity())

        def backbone_stage(name: str, body: nn.Module, channels: int) -> Stage:
            # Pretrained layers have no bottleneck of ours, so a `unit` block brings its own.
            if unit := slots.factory(f"{name}_unit"):
                body = nn.Sequential(*body.children(), Mixer(channels, unit))
            return slots.stage(name, body, channels)

        staged: Any = wrap_backbone(features, backbone_stage)
        wide = staged.p5.channels
        replacement = slots.factory("context")
        context = replacement(wide) if replacement else Mixer(wide, slots.factory("context_unit"), expansion=1)
        neck = AdditiveNeck((staged.p3.channels, staged.p4.channels, wide), self.width, slots)
        # One head serves all levels, so that what it learns from common sizes helps with rare ones.
        towers = Towers(
            [self.width],
            box_tower=lambda width: nn.Sequential(nn.Conv2d(width, 4 * DISTANCE_BINS, 1)),
            class_tower=lambda width: nn.Sequential(nn.Conv2d(width, classes, 1)),
            trunks=_head_trunks(self.width),
        )
        return Network(staged, slots.stage("context", context, wide), neck, Head(towers))


def _head_trunks(width: int) -> list[nn.Module]:
    """Return a separable layer for each level. They share their kernels, and each has BatchNorms of its own."""
    layers = [(LinearUnit(width, width, 3, groups=width), ReluUnit(width, width)) for _ in STRIDES]
    for units in layers[1:]:
        for unit, first in zip(units, layers[0], strict=True):
            unit.conv.weight = first.conv.weight
    return [nn.Sequential(*units) for units in layers]


class Mixer(nn.Module):
    """A residual block: a wide depthwise convolution, the `unit` slot, then a two-layer mix of channels."""

    def __init__(self, channels: int, unit: BlockFactory | None, *, expansion: int = 2) -> None:
        super().__init__()
        self.spatial = LinearUnit(channels, channels, 5, groups=channels)
        self.unit = unit(channels) if unit else nn.Identity()
        self.expand = ReluUnit(channels, expansion * channels)
        self.project = LinearUnit(expansion * channels, channels)
        # Starting near the identity leaves pretrained features intact.
        nn.init.constant_(self.project.norm.weight, 0.1)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.expand(self.unit(self.spatial(x))))


class AdditiveNeck(nn.Module):
    """A top-down and a bottom-up pass at one width, adding where YOLO concatenates."""

    def __init__(self, in_channels: tuple[int, int, int], width: int, slots: SlotFiller) -> None:
        super().__init__()

        def stage(name: str) -> Stage:
            return slots.stage(name, Mixer(width, slots.factory(f"{name}_unit")), width)

        def downsampler() -> nn.Module:
            return nn.Sequential(LinearUnit(width, width, 3, stride=2, groups=width), LinearUnit(width, width))

        self.lateral_p3, self.lateral_p4, self.lateral_p5 = (LinearUnit(channels, width) for channels in in_channels)
        self.upsample_p5, self.up_p4 = slots.upsampler(width), stage("up_p4")
        self.upsample_p4, self.up_p3 = slots.upsampler(width), stage("up_p3")
        self.downsample_p3, self.down_p4 = downsampler(), stage("down_p4")
        self.downsample_p4, self.down_p5 = downsampler(), stage("down_p5")

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        top = self.lateral_p5(p5)
        between = self.up_p4(self.lateral_p4(p4) + self.upsample_p5(top))  # stride 16
        fine = self.up_p3(self.lateral_p3(p3) + self.upsample_p4(between))  # stride 8
        middle = self.down_p4(between + self.downsample_p3(fine))  # stride 16
        coarse = self.down_p5(top + self.downsample_p4(middle))  # stride 32
        return fine, middle, coarse
