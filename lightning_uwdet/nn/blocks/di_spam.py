"""The dilated spatial attention module of DarkIR (arXiv 2412.13443)."""

from collections.abc import Sequence

from torch import Tensor, nn

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.blocks.parts import ChannelScale, as_map, as_pixels, channel_norm, depthwise, spatial_mean


class DilatedSpatialAttention(nn.Module):
    """Di_SpAM: sum depthwise filters of several dilations, multiply their halves, and weight the channels.

    Args:
        channels: Width of the input and of the output.
        dilations: One 3x3 filter for each.
        grouped: Precede them with the grouped 3x3 convolution of DarkIR's own configurations.
    """

    def __init__(self, channels: int, *, dilations: Sequence[int] = (1, 4, 9), grouped: bool = True) -> None:
        super().__init__()
        check_range("the number of dilations", len(dilations), 1, 16)
        for dilation in dilations:
            check_range("a dilation", dilation, 1, 64)
        wide = 2 * channels
        self.norm = channel_norm(channels)
        self.expand = nn.Conv2d(channels, wide, 1)
        self.grouped = nn.Conv2d(wide, wide, 3, padding=1, groups=channels) if grouped else nn.Identity()
        self.filters = nn.ModuleList(depthwise(wide, 3, int(dilation)) for dilation in dilations)
        self.channel_weights = nn.Conv2d(channels, channels, 1)
        self.project = nn.Conv2d(channels, channels, 1)
        self.scale = ChannelScale(channels, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        wide = self.grouped(self.expand(as_map(self.norm(as_pixels(x)))))
        first, *others = (spatial_filter(wide) for spatial_filter in self.filters)
        left, right = sum(others, first).chunk(2, dim=1)
        gated = left * right
        return x + self.scale(self.project(gated * self.channel_weights(spatial_mean(gated))))
