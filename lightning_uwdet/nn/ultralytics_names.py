"""What each tensor of a YOLO network is called in an Ultralytics checkpoint."""

from collections.abc import Iterator

from torch import nn

from lightning_uwdet.nn.head import Head, Towers
from lightning_uwdet.nn.layers import ConvUnit, SplitWrapper
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.yolo_layers import (
    AttentionBlock,
    Bottleneck,
    DeepBottleneck,
    PixelAttention,
    PyramidPooling,
    SplitStack,
)

LAYERS = (
    "backbone.stem",
    *(f"backbone.{stage}.{step}" for stage in ("p2", "p3", "p4", "p5") for step in ("entry", "body")),
    "backbone.pooling",
    "context.body",
    *("neck.upsample_p5", None, "neck.up_p4.body"),
    *("neck.upsample_p4", None, "neck.up_p3.body"),
    *("neck.downsample_p3", None, "neck.down_p4.body"),
    *("neck.downsample_p4", None, "neck.down_p5.body"),
    "head",
)
"""The module that each numbered layer of YOLO11 and YOLO26 is here; None for a concatenation."""

_IN_AND_OUT = {"project_in": "cv1.", "project_out": "cv2."}
# What each child adds to the name. A child that is not listed adds its own name.
_CHILD_NAMES: dict[type[nn.Module], dict[str, str]] = {
    ConvUnit: {"norm": "bn."},
    Bottleneck: {"first": "cv1.", "second": "cv2."},
    DeepBottleneck: {"project_in": "cv1.", "bypass": "cv2.", "project_out": "cv3.", "inner": "m."},
    SplitStack: {**_IN_AND_OUT, "inner": "m."},
    SplitWrapper: {**_IN_AND_OUT, "inner": "m.0."},
    PyramidPooling: _IN_AND_OUT,
    PixelAttention: {"position": "pe.", "project_out": "proj."},
    AttentionBlock: {"attention": "attn.", "feed_forward": "ffn."},
    Head: {"one_to_many": "", "one_to_one": "one2one_"},
    Towers: {"box_towers": "cv2.", "class_towers": "cv3."},
}


def numbered_layers(arch: str) -> list[str | None]:
    """Return `LAYERS` for an architecture: YOLOv8 has no context layer, so its later numbers are one lower."""
    return [layer for layer in LAYERS if layer != "context.body" or not arch.startswith("yolov8")]


def ultralytics_modules(network: Network, arch: str) -> Iterator[tuple[str, str, nn.Module]]:
    """Yield each module of a network with empty slots, after the prefix of its tensors' names here and there."""
    for number, layer in enumerate(numbered_layers(arch)):
        if layer is not None:
            yield from _walk(network.get_submodule(layer), f"{layer}.", f"model.{number}.")


def ultralytics_names(network: Network, arch: str) -> dict[str, str]:
    """Map each name in the state of a network with empty slots to its name in a checkpoint."""
    return {
        ours + leaf: theirs + leaf
        for ours, theirs, module in ultralytics_modules(network, arch)
        for leaf, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    }


def _walk(module: nn.Module, ours: str, theirs: str) -> Iterator[tuple[str, str, nn.Module]]:
    yield ours, theirs, module
    child_names = _CHILD_NAMES.get(type(module), {})
    for name, child in module.named_children():
        yield from _walk(child, f"{ours}{name}.", theirs + child_names.get(name, f"{name}."))
