"""The convolutional block attention module (Woo et al., 2018), as its authors released it."""

import torch
from torch import Tensor, nn

from lightning_uwdet.nn.blocks.parts import as_pixels, channel_mean, excitation, maximum, spatial_max, spatial_mean
from lightning_uwdet.nn.layers import batch_norm


class CBAM(nn.Module):
    """CBAM: gate the channels, then the pixels, each from means and maxima.

    Args:
        channels: Width of the input and of the output.
        reduction: How many times narrower the channel gate's hidden layer is.
    """

    def __init__(self, channels: int, *, reduction: int = 16) -> None:
        super().__init__()
        self.excitation = excitation(channels, reduction)
        self.spatial = nn.Sequential(nn.Conv2d(2, 1, 7, padding=3, bias=False), batch_norm(1))

    def forward(self, x: Tensor) -> Tensor:
        x = x * (self.excitation(spatial_mean(x)) + self.excitation(spatial_max(x))).sigmoid()
        summary = torch.cat([maximum(as_pixels(x), 3).unsqueeze(1), channel_mean(x)], dim=1)
        return x * self.spatial(summary).sigmoid()
