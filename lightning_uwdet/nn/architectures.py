"""The table of architectures, and building one by name."""

from collections.abc import Mapping
from typing import Any

from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.slots import Blocks, SlotFiller
from lightning_uwdet.nn.uwdet import UwdetDesign
from lightning_uwdet.nn.yolo import YoloDesign

DEFAULT_ARCHITECTURE = "uwdet-n"
_LAST_FOUR_BLOCKS = ("blocks.3.2", "blocks.3.3", "blocks.3.4", "blocks.3.5")
_NANO, _SMALL, _MEDIUM = (16, 32, 64, 128, 256), (32, 64, 128, 256, 512), (64, 128, 256, 512, 512)

ARCHITECTURES: dict[str, UwdetDesign | YoloDesign] = {
    "uwdet-n": UwdetDesign("mobilenetv4_conv_small.e2400_r224_in1k", 48, _LAST_FOUR_BLOCKS),
    "uwdet-s": UwdetDesign("mobilenetv3_large_100.ra_in1k", 96),
    "yolo11n": YoloDesign(11, _NANO),
    "yolo11s": YoloDesign(11, _SMALL),
    "yolo11m": YoloDesign(11, _MEDIUM, all_deep=True),
    "yolo26n": YoloDesign(26, _NANO),
    "yolo26s": YoloDesign(26, _SMALL),
    "yolo26m": YoloDesign(26, _MEDIUM, all_deep=True),
    "yolov8n": YoloDesign(8, _NANO),
}


def build_network(
    arch: str,
    classes: int,
    blocks: Blocks | Mapping[str, Any] | None = None,
    *,
    backbone: str | None = None,
    class_towers: str | None = None,
    block_dropout: float = 0.0,
    pretrained: bool | str = False,
    allow_import: bool = True,
) -> Network:
    """Build a network.

    Args:
        arch: One of `ARCHITECTURES`.
        classes: How many there are.
        blocks: What fills the slots.
        backbone: For `uwdet`, a timm model to use instead of its own.
        class_towers: For YOLO, `separable` or `dense` instead of its own kind.
        block_dropout: The share of each inserted block's output that is dropped in training.
        pretrained: For `uwdet`, download the backbone's weights, or read them from this file. Otherwise all are random.
        allow_import: False when `blocks` come from a file, which must not choose what is imported.
    """
    if arch not in ARCHITECTURES:
        raise unknown_choice("architecture", arch, ARCHITECTURES)
    design = ARCHITECTURES[arch]
    slots = SlotFiller(Blocks.of(blocks), dropout=block_dropout, allow_import=allow_import)
    if isinstance(design, UwdetDesign):
        if class_towers:
            raise UwdetError(f"class_towers applies to the YOLO architectures, not to {arch}.")
        network = design.build(classes, slots, backbone=backbone, pretrained=pretrained)
    else:
        if backbone or isinstance(pretrained, str):
            raise UwdetError(f"{arch} has no timm backbone. Use uwdet-n or uwdet-s, or start {arch} from `weights`.")
        network = design.build(classes, slots, class_towers=class_towers)
    slots.check_all_used(arch)
    return network
