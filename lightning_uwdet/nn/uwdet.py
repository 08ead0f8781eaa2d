"""The project's own detectors: a pretrained backbone under a narrow, additive neck and a light head."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from lightning_uwdet.nn.head import Head, Towers
from lightning_uwdet.nn.layers import BlockFactory, ConvUnit
from lightning_uwdet.nn.narrowing import narrow
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.slots import SlotFiller, Stage
from lightning_uwdet.nn.timm_backbone import create_features, wrap_backbone

ReluUnit = partial(ConvUnit, activation=nn.ReLU)
LinearUnit = partial(ConvUnit, activation=nn.Identity)


@dataclass(frozen=True)
class UwdetDesign:
    """One size of the family."""

    backbone: str
    width: int
    skipped_blocks: tuple[str, ...] = ()
    stem_width: int | None = None
    p3_hidden: int | None = None
    bins: int = 1
    kernel: int = 5
    expansion: int = 2
    depth: int = 1
    trunk: int = 1
    tower: int = 0

    def build(self, classes: int, slots: SlotFiller, *, backbone: str | None, pretrained: bool | str) -> Network:
        """Assemble the network, on its own backbone or the one named."""
        features = create_features(backbone or self.backbone, pretrained)
        if backbone is None:
            self._trim(features)

        def backbone_stage(name: str, body: nn.Module, channels: int) -> Stage:
            # Pretrained layers have no bottleneck of ours, so a `unit` block brings its own.
            if unit := slots.factory(f"{name}_unit"):
                body.add_module("slotted", Mixer(channels, unit))
            return slots.stage(name, body, channels)

        trunk: Any = wrap_backbone(features, backbone_stage)
        wide = trunk.p5.channels
        replacement = slots.factory("context")
        context = replacement(wide) if replacement else Mixer(wide, slots.factory("context_unit"), expansion=1)
        neck = AdditiveNeck((trunk.p3.channels, trunk.p4.channels, wide), self, slots)

        def separable(width: int, count: int) -> list[nn.Module]:
            return [
                m for _ in range(count) for m in (LinearUnit(width, width, 3, groups=width), ReluUnit(width, width))
            ]

        towers = Towers(
            [self.width] * 3,
            box_tower=lambda width: nn.Sequential(*separable(width, self.tower), nn.Conv2d(width, 4 * self.bins, 1)),
            class_tower=lambda width: nn.Sequential(*separable(width, self.tower), nn.Conv2d(width, classes, 1)),
            trunk=lambda width: nn.Sequential(*separable(width, self.trunk)),
        )
        return Network(trunk, slots.stage("context", context, wide), neck, Head(towers))

    def _trim(self, features: Any) -> None:
        for name in self.skipped_blocks:
            features.set_submodule(name, nn.Identity())
        if self.stem_width:
            after = features.blocks[0][0]
            narrow(features.conv_stem, features.bn1, after.conv, after.bn1, self.stem_width)
        if self.p3_hidden:
            first, after = features.blocks[1]
            narrow(first.conv, first.bn1, after.conv, after.bn1, self.p3_hidden)


class Mixer(nn.Module):
    """A residual block: a wide depthwise convolution, the `unit` slot, then a two-layer mix of channels."""

    def __init__(self, channels: int, unit: BlockFactory | None, *, expansion: int = 2, kernel: int = 5) -> None:
        super().__init__()
        self.spatial = LinearUnit(channels, channels, kernel, groups=channels)
        self.unit = unit(channels) if unit else nn.Identity()
        self.expand = ReluUnit(channels, expansion * channels)
        self.project = LinearUnit(expansion * channels, channels)
        # Starting near the identity leaves pretrained features intact.
        nn.init.constant_(self.project.norm.weight, 0.1)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.expand(self.unit(self.spatial(x))))


class AdditiveNeck(nn.Module):
    """A top-down and a bottom-up pass at one width, adding where YOLO concatenates."""

    def __init__(self, in_channels: tuple[int, int, int], design: UwdetDesign, slots: SlotFiller) -> None:
        super().__init__()
        width = design.width

        def stage(name: str) -> Stage:
            unit = slots.factory(f"{name}_unit")
            mixers = (Mixer(width, unit, expansion=design.expansion, kernel=design.kernel) for _ in range(design.depth))
            return slots.stage(name, nn.Sequential(*mixers), width)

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
