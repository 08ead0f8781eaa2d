"""The C2ICARE module of the fish paper."""

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.blocks.parts import ChannelScale, depthwise
from lightning_uwdet.nn.layers import SplitWrapper, batch_norm


class C2ICARE(SplitWrapper):
    """C2ICARE: on half of the channels, 3x3 and 7x7 filters informed by a memory that is left untouched.

    Args:
        channels: Width of the input and of the output.
        depth: The number of inner blocks.
        memory_share: The share of an inner block's channels that form the memory.
    """

    def __init__(self, channels: int, *, depth: int = 1, memory_share: float = 0.25) -> None:
        check_range("depth", depth, 1, 32)
        check_range("memory_share", memory_share, 0.01, 0.99)
        super().__init__(
            channels, lambda half: nn.Sequential(*(_MemoryBlock(half, memory_share) for _ in range(depth)))
        )


class _MemoryBlock(nn.Module):
    def __init__(self, channels: int, memory_share: float) -> None:
        super().__init__()
        memory = max(int(channels * memory_share), 1)
        features = channels - memory
        self.widths = [memory, features]
        self.near = depthwise(features, 3)
        self.far = depthwise(features, 7)
        self.recall = nn.Conv2d(memory, features, 1)
        self.feed_forward = nn.Sequential(
            batch_norm(channels), nn.Conv2d(channels, 2 * channels, 1), nn.GELU(), nn.Conv2d(2 * channels, channels, 1)
        )
        self.scale = ChannelScale(channels, 1e-6)

    def forward(self, x: Tensor) -> Tensor:
        memory, features = x.split(self.widths, dim=1)
        features = self.near(features) + self.far(features) + self.recall(memory)
        return x + self.scale(self.feed_forward(torch.cat([memory, features], dim=1)))
