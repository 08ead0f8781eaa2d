"""The block of FasterNet (Chen et al., 2023), as the fish paper uses it."""

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.layers import batch_norm


class FasterBlock(nn.Module):
    """FasterBlock: a 3x3 convolution on a quarter of the channels, then a residual feed-forward layer.

    Args:
        channels: Width of the input and of the output.
        expansion: How many times wider the hidden layer is.
    """

    def __init__(self, channels: int, *, expansion: int = 2) -> None:
        super().__init__()
        check_range("expansion", expansion, 1, 16)
        filtered, hidden = max(channels // 4, 1), expansion * channels
        self.widths = [filtered, channels - filtered]
        self.partial = nn.Conv2d(filtered, filtered, 3, padding=1, bias=False)
        self.feed_forward = nn.Sequential(
            nn.Conv2d(channels, hidden, 1, bias=False),
            batch_norm(hidden),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, channels, 1, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        filtered, untouched = x.split(self.widths, dim=1)
        return x + self.feed_forward(torch.cat([self.partial(filtered), untouched], dim=1))
