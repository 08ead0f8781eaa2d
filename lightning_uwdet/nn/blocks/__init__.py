"""The built-in blocks, and building any block from its name."""

from collections.abc import Callable

from torch import nn

BLOCKS: dict[str, Callable[..., nn.Module]] = {"identity": nn.Identity}


def list_blocks() -> list[str]:
    """Return the names of the built-in blocks."""
    return list(BLOCKS)


def build_block(name: str | Callable[..., nn.Module], channels: int, *, allow_import: bool = True) -> nn.Module:
    """Build a block."""
    return (BLOCKS[name] if isinstance(name, str) else name)(channels)


def build_upsampler(name: str, channels: int) -> nn.Module:
    """Build a module that doubles the resolution."""
    return nn.Upsample(scale_factor=2)
