"""The inverted residual mobile block of EMO (Zhang et al., 2023)."""

from torch import Tensor, nn
from torch.nn import functional

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.blocks.parts import as_map, as_pixels, count_heads
from lightning_uwdet.nn.layers import ConvUnit, batch_norm


class InvertedResidualMobileBlock(nn.Module):
    """iRMB: attention within sparse 7x7 grids of pixels, then a depthwise filter.

    Args:
        channels: Width of the input and of the output.
        head_width: The most channels in an attention head. The original needs a width that this divides.
        window: The side of a grid.
    """

    def __init__(self, channels: int, *, head_width: int = 64, window: int = 7) -> None:
        super().__init__()
        check_range("window", window, 1, 32)
        self.heads = count_heads(channels, head_width)
        self.window = int(window)
        self.norm = batch_norm(channels)
        self.query_key = nn.Conv2d(channels, 2 * channels, 1, bias=False)
        self.value = nn.Conv2d(channels, channels, 1, bias=False)
        self.local = ConvUnit(channels, channels, 3, groups=channels)
        self.project = nn.Conv2d(channels, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        query, key = self.query_key(normed).chunk(2, dim=1)
        attended = self._attend(query, key, self.value(normed).relu())
        return x + self.project(attended + self.local(attended))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        _, channels, height, width = value.shape
        window, heads, head_width = self.window, self.heads, channels // self.heads
        down, across = (height + window - 1) // window, (width + window - 1) // window

        def as_grids(part: Tensor) -> Tensor:
            # The projections have no bias, so padding their outputs equals padding their input.
            pixels = functional.pad(as_pixels(part), (0, 0, 0, window * across - width, 0, window * down - height))
            grids = pixels.reshape(-1, window, down, window, across, heads, head_width).permute(0, 2, 4, 5, 1, 3, 6)
            return grids.reshape(-1, heads, window * window, head_width)

        weights = (as_grids(query * head_width**-0.5) @ as_grids(key).transpose(2, 3)).softmax(3)
        grids = (weights @ as_grids(value)).reshape(-1, down, across, heads, window, window, head_width)
        pixels = grids.permute(0, 4, 1, 5, 2, 3, 6).reshape(-1, window * down, window * across, channels)
        return as_map(pixels[:, :height, :width])
