"""The block of the CARE Transformer (CVPR 2025), from which C2ICARE is derived.

The fish paper omits the two expansion factors; 4 and 4 give the count that it prints.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.blocks.parts import ChannelScale, as_map, count_heads, depthwise, quarter_of
from lightning_uwdet.nn.layers import batch_norm


class CARE(nn.Module):
    """CARE: a memory, linear attention, a 3x3 and a 7x7 filter on a quarter of the channels each, mixed twice.

    Args:
        channels: Width of the input and of the output; a multiple of 4.
        head_width: The most channels in an attention head.
        expansion: How many times wider the hidden layers of the two mixers are.
    """

    def __init__(self, channels: int, *, head_width: int = 16, expansion: int = 4) -> None:
        super().__init__()
        check_range("expansion", expansion, 1, 16)
        quarter = quarter_of(channels)
        self.heads = count_heads(quarter, head_width)
        self.query_key = nn.Conv2d(quarter, 2 * quarter, 1)
        self.near = depthwise(quarter, 3)
        self.far = depthwise(quarter, 7)
        self.mix_branches = _Mixer(3 * quarter, expansion)
        self.mix_memory = _Mixer(channels, expansion)
        self.scale = ChannelScale(channels, 1e-6)

    def forward(self, x: Tensor) -> Tensor:
        memory, attended, near, far = x.chunk(4, dim=1)
        branches = self.mix_branches(torch.cat([self._attend(attended), self.near(near), self.far(far)], dim=1))
        return x + self.scale(self.mix_memory(torch.cat([memory, branches], dim=1)))

    def _attend(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        query, key, value = (
            part.flatten(2).unflatten(1, (self.heads, -1)).transpose(2, 3)  # (B, heads, pixels, head width)
            for part in (*(functional.elu(self.query_key(x)) + 1).chunk(2, dim=1), x)
        )
        # Dividing before the sum over pixels keeps it within the range of half precision.
        summary = key.transpose(2, 3) @ (value / (height * width))
        attended = query @ summary / (query @ key.mean(2).unsqueeze(3) + 1e-6)
        return as_map(attended.transpose(1, 2).reshape(batch, height, width, channels))


class _Mixer(nn.Module):
    def __init__(self, channels: int, expansion: int) -> None:
        super().__init__()
        hidden = expansion * channels
        self.layers = nn.Sequential(
            batch_norm(channels),
            nn.Conv2d(channels, hidden, 1),
            nn.GELU(),
            depthwise(hidden, 3),
            nn.Conv2d(hidden, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)
