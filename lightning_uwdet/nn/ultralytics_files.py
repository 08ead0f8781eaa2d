"""Turning an Ultralytics checkpoint, opened with stand-ins for its classes, into a card and weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.letterbox import STRIDE
from lightning_uwdet.nn.architectures import ARCHITECTURES, build_network
from lightning_uwdet.nn.archives import StandIn
from lightning_uwdet.nn.layers import ConvUnit
from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.ultralytics_names import ultralytics_modules, ultralytics_names
from lightning_uwdet.nn.yolo_layers import Bottleneck, PyramidPooling

_OTHER_TASKS = {
    "SegmentationModel": "segmentation",
    "ClassificationModel": "classification",
    "PoseModel": "pose",
    "OBBModel": "oriented-box",
}
_STOCK_CLASSES = {
    *("Conv", "DWConv", "Bottleneck", "C2f", "C3k", "C3k2", "SPPF", "C2PSA", "PSABlock", "Attention", "Concat"),
    *("DetectionModel", "Detect", "DFL", "Sequential", "ModuleList", "Identity"),
    *("Conv2d", "BatchNorm2d", "SiLU", "MaxPool2d", "Upsample"),
}
# The layers that read more than the previous one: the four concatenations and the head.
_YOLO11_INPUTS = [[-1, 6], [-1, 4], [-1, 13], [-1, 10], [16, 19, 22]]
_YOLOV8_INPUTS = [[-1, 6], [-1, 4], [-1, 12], [-1, 9], [15, 18, 21]]
_SCALE_OF_STEM_WIDTH = {16: "n", 32: "s", 64: "m", 96: "x"}


def is_ultralytics(checkpoint: Any) -> bool:
    """Return whether an opened archive holds a pickled Ultralytics model."""
    return isinstance(checkpoint, dict) and isinstance(checkpoint.get("ema") or checkpoint.get("model"), StandIn)


def convert_checkpoint(checkpoint: Mapping[str, Any]) -> tuple[ModelCard, dict[str, Tensor]]:
    """Return the card and the weights, under this package's names, of an unmodified detector."""
    model = checkpoint.get("ema") or checkpoint["model"]
    if task := _OTHER_TASKS.get(type(model).__name__):
        raise UwdetError(f"it is an Ultralytics {task} model, and only detection models can be opened.")
    modules = dict(_modules(model))
    tensors = dict(_tensors(modules))
    card = ModelCard(
        arch=_architecture(modules, tensors),
        class_names=_class_names(model.names),
        image_size=_image_size(checkpoint.get("train_args") or {}),
        class_towers="dense" if "model.23.cv3.0.0.conv.weight" in tensors else None,
        provenance={
            "imported_from": f"Ultralytics {checkpoint.get('version', 'of unknown version')}",
            "weights_licence": str(checkpoint.get("license", "Ultralytics' own")),
        },
    )
    with torch.random.fork_rng(devices=[]):
        network = build_network(card.arch, len(card.class_names), class_towers=card.class_towers)
    names = ultralytics_names(network, card.arch)
    _check_tensors(tensors, {names[name]: value for name, value in network.state_dict().items()}, card.arch)
    _check_behaviour(modules, network, card.arch)
    return card, {ours: tensors[theirs] for ours, theirs in names.items()}


def _modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _modules(child, f"{prefix}{name}.")


def _tensors(modules: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for prefix, module in modules.items():
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and ".dfl." not in prefix:  # the decoder's constants are not stored here
                yield prefix + name, tensor


def _architecture(modules: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    if unknown := {type(module).__name__ for module in modules.values()} - _STOCK_CLASSES:
        raise _unsupported(f"it has layers of type {', '.join(sorted(unknown))}")
    if "model.0.bn.weight" not in tensors:
        raise UwdetError("it was saved after its BatchNorm layers were fused. Use the best.pt that training wrote.")
    inputs = [layer.f for layer in modules["model."]._modules.values() if layer.f != -1]
    if inputs not in (_YOLO11_INPUTS, _YOLOV8_INPUTS):
        raise _unsupported("its layers are connected differently")
    family = "yolov8" if inputs == _YOLOV8_INPUTS else "yolo11" if "model.23.dfl.conv." in modules else "yolo26"
    stem_width = len(tensors["model.0.bn.weight"])
    if family == "yolov8" and stem_width != 16:
        raise _unsupported("it is a YOLOv8 of another size")
    scale = _SCALE_OF_STEM_WIDTH.get(stem_width)
    if scale == "m" and "model.2.m.1." in modules:
        scale = "l"
    if f"{family}{scale}" not in ARCHITECTURES:
        raise _unsupported(f"it is {family}{scale or ' with other widths'}")
    return f"{family}{scale}"


def _class_names(names: Mapping[int, Any] | list[Any]) -> tuple[str, ...]:
    return tuple(str(names[class_id]) for class_id in range(len(names)))


def _image_size(training_settings: Mapping[str, Any]) -> int:
    size = training_settings.get("imgsz") or 640
    long_side = int(max(size) if isinstance(size, list | tuple) else size)
    return -(-long_side // STRIDE) * STRIDE


def _check_tensors(found: Mapping[str, Tensor], expected: Mapping[str, Tensor], arch: str) -> None:
    for name in (*expected, *found):
        if name not in found or name not in expected or found[name].shape != expected[name].shape:
            raise _unsupported(f"it differs from {arch} at {name}")


def _check_behaviour(modules: Mapping[str, Any], network: Network, arch: str) -> None:
    """Refuse the changes that leave every tensor's shape alone, and so would give wrong answers in silence."""
    for _, prefix, ours in ultralytics_modules(network, arch):
        theirs = modules.get(prefix)
        if isinstance(ours, ConvUnit):
            same = type(modules.get(f"{prefix}act.")).__name__ == type(ours.activation).__name__
        elif isinstance(ours, Bottleneck | PyramidPooling):
            same = getattr(theirs, "add", False) == ours.residual
            same &= getattr(modules.get(f"{prefix}m."), "kernel_size", 5) == 5
        elif isinstance(ours, nn.Conv2d | nn.BatchNorm2d | nn.Upsample):
            settings = ("stride", "dilation", "eps", "mode")
            same = all(getattr(theirs, name, None) == getattr(ours, name, None) for name in settings)
        else:
            continue
        if not same:
            raise _unsupported(f"it differs from {arch} in the settings of {prefix.rstrip('.')}")


def _unsupported(reason: str) -> UwdetError:
    known = ", ".join(arch for arch in ARCHITECTURES if arch.startswith("yolo"))
    return UwdetError(f"its architecture is not supported: {reason}. These open, if unmodified: {known}.")
