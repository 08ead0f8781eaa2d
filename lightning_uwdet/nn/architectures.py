"""The table of architectures, and building one by name."""

from collections.abc import Mapping
from typing import Any

from lightning_uwdet.core.errors import unknown_choice
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.slots import Blocks, SlotFiller
from lightning_uwdet.nn.yolo import YoloDesign

_NANO, _SMALL, _MEDIUM = (16, 32, 64, 128, 256), (32, 64, 128, 256, 512), (64, 128, 256, 512, 512)

ARCHITECTURES = {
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
    allow_import: bool = True,
) -> Network:
    """Build a network with random weights. Nothing is downloaded."""
    if arch not in ARCHITECTURES:
        raise unknown_choice("architecture", arch, ARCHITECTURES)
    slots = SlotFiller(Blocks.of(blocks), dropout=block_dropout, allow_import=allow_import)
    network = ARCHITECTURES[arch].build(classes, slots, class_towers=class_towers)
    slots.check_all_used(arch)
    return network
