"""The built-in blocks, and building any block from its name."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from lightning_uwdet.core.calls import parse_call
from lightning_uwdet.core.errors import UwdetError, closest_match, unknown_choice
from lightning_uwdet.nn.blocks import custom
from lightning_uwdet.nn.blocks.c2icare import C2ICARE
from lightning_uwdet.nn.blocks.care import CARE
from lightning_uwdet.nn.blocks.cbam import CBAM
from lightning_uwdet.nn.blocks.coordatt import CoordinateAttention
from lightning_uwdet.nn.blocks.csa_convblock import ChannelSelfAttention
from lightning_uwdet.nn.blocks.di_spam import DilatedSpatialAttention
from lightning_uwdet.nn.blocks.dysample import DySample
from lightning_uwdet.nn.blocks.eca import EfficientChannelAttention
from lightning_uwdet.nn.blocks.fasterblock import FasterBlock
from lightning_uwdet.nn.blocks.imca import ImprovedCoordinateAttention
from lightning_uwdet.nn.blocks.irmb import InvertedResidualMobileBlock
from lightning_uwdet.nn.blocks.plain import Identity, Nearest
from lightning_uwdet.nn.blocks.rcsa import DynamicResidualGroup
from lightning_uwdet.nn.blocks.rfa import ReceptiveFieldAggregator
from lightning_uwdet.nn.blocks.se import SqueezeExcitation
from lightning_uwdet.nn.layers import batch_norm

BLOCKS: dict[str, type[nn.Module]] = {
    "rfa": ReceptiveFieldAggregator,
    "rcsa": DynamicResidualGroup,
    "c2icare": C2ICARE,
    "cbam": CBAM,
    "coordatt": CoordinateAttention,
    "care": CARE,
    "imca": ImprovedCoordinateAttention,
    "fasterblock": FasterBlock,
    "se": SqueezeExcitation,
    "eca": EfficientChannelAttention,
    "irmb": InvertedResidualMobileBlock,
    "di_spam": DilatedSpatialAttention,
    "csa_convblock": ChannelSelfAttention,
    "identity": Identity,
}
UPSAMPLERS: dict[str, type[nn.Module]] = {"nearest": Nearest, "dysample": DySample}

# A card stores a class that a Python caller passed by its import path, even a built-in one.
_BLOCKS_BY_PATH = {f"{block.__module__}.{block.__qualname__}": block for block in BLOCKS.values()}


def list_blocks() -> list[str]:
    """Return the names of the built-in blocks."""
    return list(BLOCKS)


def build_block(name: str | type[nn.Module], channels: int, *, allow_import: bool = True) -> nn.Module:
    """Build a module that keeps the shape of a `(B, channels, H, W)` input.

    Args:
        name: A built-in name or an import path, with literal keywords, as in `cbam(reduction=8)`; or a class.
        channels: Width of the input and of the output.
        allow_import: False when `name` comes from a file. Nothing is then imported, and only trusted classes are used.

    >>> build_block("eca(kernel=5)", 64).conv.kernel_size
    (5,)
    """
    block_class, options = _resolve(name, allow_import=allow_import)
    block = _construct(block_class, channels, options)
    if block_class not in BLOCKS.values():
        _use_detector_batch_norm(block)
        custom.check_keeps_shape(block, channels)
    return block


def build_upsampler(name: str, channels: int) -> nn.Module:
    """Build a module that doubles the resolution: `nearest` or `dysample`, with literal keywords."""
    kind, options = parse_call(name) if isinstance(name, str) else (repr(name), {})
    if kind not in UPSAMPLERS:
        raise unknown_choice("upsampler", kind, UPSAMPLERS)
    return _construct(UPSAMPLERS[kind], channels, options)


def block_options(block_class: type[nn.Module]) -> dict[str, Any]:
    """Return the keywords that a block takes after its width, with their defaults."""
    options = list(inspect.signature(block_class).parameters.values())[1:]
    return {option.name: option.default for option in options}


def _resolve(name: str | type[nn.Module], *, allow_import: bool) -> tuple[type[nn.Module], dict[str, Any]]:
    if not isinstance(name, str):
        return custom.accept_class(name), {}
    if "<locals>" in name:
        return custom.find_local_class(name), {}
    path, options = parse_call(name)
    if built_in := BLOCKS.get(path) or _BLOCKS_BY_PATH.get(path):
        return built_in, options
    if path in UPSAMPLERS:
        raise UwdetError(f"{path} doubles the resolution, so it fits the slot `upsample` alone.")
    if "." not in path:
        raise unknown_choice("block", path, BLOCKS)
    return custom.import_class(path) if allow_import else custom.find_imported_class(path), options


def _construct(block_class: type[nn.Module], channels: int, options: Mapping[str, Any]) -> nn.Module:
    try:
        return block_class(channels, **options)
    except Exception as error:  # a user's constructor may raise anything
        known = block_options(block_class)
        unknown = next((key for key in options if key not in known and repr(key) in str(error)), None)
        cause = str(error)
        if unknown:
            cause = f"no option named {unknown!r}.{closest_match(unknown, known)} It has: {', '.join(known) or 'none'}."
        call = ", ".join([str(channels), *(f"{key}={value!r}" for key, value in options.items())])
        raise UwdetError(f"cannot build {block_class.__name__}({call}): {cause}") from error


def _use_detector_batch_norm(block: nn.Module) -> None:
    standard = batch_norm(1)
    for module in block.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.eps, module.momentum = standard.eps, standard.momentum
