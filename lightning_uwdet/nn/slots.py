"""The named places in a network that accept blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from torch import Tensor, nn

from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.nn.blocks import build_block, build_upsampler
from lightning_uwdet.nn.layers import BlockFactory

STAGES = ("p2", "p3", "p4", "p5", "context", "up_p4", "up_p3", "down_p4", "down_p5")


@dataclass
class Blocks:
    """The block in each slot: a built-in name or an import path, with literal keywords, as in `cbam(reduction=8)`.

    Args:
        context: Replaces the context stage (layer 10) whole.
        upsample: How the neck doubles the resolution: `nearest` or `dysample`.
        p2_unit: Inside the bottlenecks of backbone stage p2 (layer 2, stride 4).
        p3_unit: Inside the bottlenecks of backbone stage p3 (layer 4, stride 8).
        p4_unit: Inside the bottlenecks of backbone stage p4 (layer 6, stride 16).
        p5_unit: Inside the bottlenecks of backbone stage p5 (layer 8, stride 32).
        context_unit: Inside the context stage, in place of its attention.
        up_p4_unit: Inside the bottlenecks of neck stage up_p4 (layer 13).
        up_p3_unit: Inside the bottlenecks of neck stage up_p3 (layer 16).
        down_p4_unit: Inside the bottlenecks of neck stage down_p4 (layer 19).
        down_p5_unit: Inside the bottlenecks of neck stage down_p5 (layer 22).
        p2_post: After p2.
        p3_post: After p3.
        p4_post: After p4.
        p5_post: After p5.
        context_post: After the context stage.
        up_p4_post: After up_p4.
        up_p3_post: After up_p3.
        down_p4_post: After down_p4.
        down_p5_post: After down_p5.
    """

    context: str | None = None
    upsample: str | None = None
    p2_unit: str | None = None
    p3_unit: str | None = None
    p4_unit: str | None = None
    p5_unit: str | None = None
    context_unit: str | None = None
    up_p4_unit: str | None = None
    up_p3_unit: str | None = None
    down_p4_unit: str | None = None
    down_p5_unit: str | None = None
    p2_post: str | None = None
    p3_post: str | None = None
    p4_post: str | None = None
    p5_post: str | None = None
    context_post: str | None = None
    up_p4_post: str | None = None
    up_p3_post: str | None = None
    down_p4_post: str | None = None
    down_p5_post: str | None = None

    @classmethod
    def of(cls, blocks: "Blocks | Mapping[str, Any] | None") -> Self:
        """Accept a mapping from slot to string or class as well."""
        given = vars(blocks) if isinstance(blocks, Blocks) else blocks or {}
        for slot in given:
            if slot not in SLOTS:
                raise unknown_choice("slot", slot, SLOTS)
        return cls(**given)

    def filled(self) -> dict[str, Any]:
        """Return the slots that hold a block."""
        return {slot: block for slot, block in vars(self).items() if block is not None}

    def names(self) -> dict[str, str]:
        """Return the filled slots as a model card stores them: a class becomes its import path."""
        return {
            slot: block if isinstance(block, str) else f"{block.__module__}.{block.__qualname__}"
            for slot, block in self.filled().items()
        }


SLOTS = tuple(field.name for field in fields(Blocks))


class Stage(nn.Module):
    """A named step of a network: a change of resolution, the work itself, and the `post` slot.

    Attributes:
        channels: Width of the output.
    """

    def __init__(self, entry: nn.Module, body: nn.Module, post: nn.Module, channels: int) -> None:
        super().__init__()
        self.entry = entry
        self.body = body
        self.post = post
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        return self.post(self.body(self.entry(x)))


class SlotFiller:
    """Hands an architecture the block for each slot that it asks about, and so learns which slots it has.

    Args:
        blocks: What the user asked for.
        dropout: The share of values dropped from each inserted block's output in training.
        allow_import: False when `blocks` come from a file, which must not choose what is imported.
    """

    def __init__(self, blocks: Blocks, *, dropout: float = 0.0, allow_import: bool = True) -> None:
        self._blocks = blocks.filled()
        self._dropout = dropout
        self._allow_import = allow_import
        self.offered: set[str] = set()

    def factory(self, slot: str) -> BlockFactory | None:
        """Return what builds the slot's block, or None if the slot is empty."""
        self.offered.add(slot)
        if slot not in self._blocks:
            return None

        def build(channels: int) -> nn.Module:
            try:
                if slot == "upsample":
                    return build_upsampler(self._blocks[slot], channels)
                block = build_block(self._blocks[slot], channels, allow_import=self._allow_import)
            except UwdetError as error:
                raise UwdetError(f"blocks.{slot}: {error}") from error
            if self._dropout:
                block.register_forward_hook(_OutputDropout(self._dropout))
            return block

        return build

    def stage(self, name: str, body: nn.Module, channels: int, entry: nn.Module | None = None) -> Stage:
        """Wrap `body` as the stage `name`."""
        post = self.factory(f"{name}_post") or nn.Identity
        return Stage(nn.Identity() if entry is None else entry, body, post(channels), channels)

    def upsampler(self, channels: int) -> nn.Module:
        """Return the module that doubles a feature map's resolution."""
        factory = self.factory("upsample")
        return factory(channels) if factory else build_upsampler("nearest", channels)

    def check_all_used(self, arch: str) -> None:
        """Raise if a block was named for a slot that the finished network lacks."""
        for slot in self._blocks.keys() - self.offered:
            offered = [name for name in SLOTS if name in self.offered]
            raise UwdetError(f"blocks.{slot}: {arch} has no such slot with these blocks. It has: {', '.join(offered)}.")


@dataclass(frozen=True)
class _OutputDropout:
    """Dropout as a hook, because wrapping the block would rename its weights."""

    probability: float

    def __call__(self, block: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        return nn.functional.dropout(output, self.probability, block.training)
