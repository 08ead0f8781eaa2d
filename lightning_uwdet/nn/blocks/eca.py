"""Efficient channel attention (Wang et al., 2020)."""

import math

from torch import Tensor, nn

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.blocks.parts import spatial_mean


class EfficientChannelAttention(nn.Module):
    """ECA: gate each channel from the means of its neighbours.

    Args:
        channels: Width of the input and of the output.
        kernel: How many neighbours; odd. 3 is the released default, and None takes the paper's rule for the width.
    """

    def __init__(self, channels: int, *, kernel: int | None = 3) -> None:
        super().__init__()
        if kernel is None:
            kernel = int((math.log2(channels) + 1) / 2) | 1  # an even length becomes the next odd one
        if kernel not in range(1, 2 * channels, 2):
            raise UwdetError(f"kernel must be an odd number from 1 to {2 * channels - 1}, not {kernel!r}.")
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.conv(spatial_mean(x).flatten(1).unsqueeze(1)).sigmoid()
        return x * gate[:, 0, :, None, None]
