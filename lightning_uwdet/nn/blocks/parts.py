"""The pieces that several blocks are made from."""

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import UwdetError, check_range


class ChannelScale(nn.Module):
    """One learned factor per channel, which starts a residual branch at or near nothing."""

    def __init__(self, channels: int, start: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), start))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight[:, None, None]


def channel_norm(channels: int) -> nn.LayerNorm:
    """Return a LayerNorm over the channels of each pixel, for `(B, H, W, C)`."""
    return nn.LayerNorm(channels, eps=1e-6)


def depthwise(channels: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    """Return a depthwise convolution with bias that keeps the size."""
    return nn.Conv2d(channels, channels, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=channels)


def excitation(channels: int, reduction: int, *, bias: bool = True) -> nn.Sequential:
    """Return the narrow two-layer network that turns pooled channels into the logits of their gates."""
    check_range("reduction", reduction, 1)
    hidden = max(channels // reduction, 1)
    return nn.Sequential(
        nn.Conv2d(channels, hidden, 1, bias=bias), nn.ReLU(), nn.Conv2d(hidden, channels, 1, bias=bias)
    )


def as_pixels(x: Tensor) -> Tensor:
    """View `(B, C, H, W)` as `(B, H, W, C)`, which is how training lays it out in memory.

    A reduction of this view hands back a gradient in that same layout, and so runs several times faster.
    """
    return x.permute(0, 2, 3, 1)


def as_map(pixels: Tensor) -> Tensor:
    """Undo `as_pixels`."""
    return pixels.permute(0, 3, 1, 2)


def spatial_mean(x: Tensor) -> Tensor:
    """Return `(B, C, 1, 1)` means. Adaptive pooling would have no deterministic gradient on a GPU."""
    return as_pixels(x).mean((1, 2))[:, :, None, None]


def spatial_max(x: Tensor) -> Tensor:
    """Return `(B, C, 1, 1)` maxima."""
    return maximum(as_pixels(x).flatten(1, 2), 1)[:, :, None, None]


def channel_mean(x: Tensor) -> Tensor:
    """Return `(B, 1, H, W)` means."""
    return as_pixels(x).mean(3).unsqueeze(1)


def maximum(x: Tensor, axis: int) -> Tensor:
    """Return the maxima along an axis. Finding where they are is slow, but then makes the gradient cheap."""
    return x.max(axis).values if x.requires_grad else x.amax(axis)


def quarter_of(channels: int) -> int:
    """Return the width of each of four equal parts."""
    if channels % 4:
        raise UwdetError(f"the width must be a multiple of 4, not {channels}.")
    return channels // 4


def count_heads(channels: int, head_width: int) -> int:
    """Return the fewest equal attention heads that are at most `head_width` wide.

    >>> count_heads(256, 64), count_heads(96, 64), count_heads(16, 64)
    (4, 2, 1)
    """
    check_range("head_width", head_width, 1)
    return next(heads for heads in range(1, channels + 1) if channels % heads == 0 and channels <= heads * head_width)
