"""The sub-blocks of YOLOv8, YOLO11 and YOLO26."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_uwdet.nn.layers import BlockFactory, ConvUnit


class Bottleneck(nn.Module):
    """Two 3x3 units and a shortcut. A `unit` block takes the second's place, at the full width."""

    def __init__(self, channels: int, hidden: int, unit: BlockFactory | None, *, residual: bool = True) -> None:
        super().__init__()
        self.first = ConvUnit(channels, channels if unit else hidden, 3)
        self.second = unit(channels) if unit else ConvUnit(hidden, channels, 3)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return x + y if self.residual else y


class DeepBottleneck(nn.Module):
    """Two bottlenecks at half the width, beside a bypass ("C3k")."""

    def __init__(self, channels: int, unit: BlockFactory | None) -> None:
        super().__init__()
        half = channels // 2
        self.project_in = ConvUnit(channels, half)
        self.bypass = ConvUnit(channels, half)
        self.inner = nn.Sequential(Bottleneck(half, half, unit), Bottleneck(half, half, unit))
        self.project_out = ConvUnit(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.project_out(torch.cat([self.inner(self.project_in(x)), self.bypass(x)], dim=1))


class SplitStack(nn.Module):
    """Split in two, chain blocks on one half, and merge every intermediate result ("C2f" and "C3k2")."""

    def __init__(self, in_channels: int, out_channels: int, hidden: int, inner: BlockFactory, repeats: int) -> None:
        super().__init__()
        self.project_in = ConvUnit(in_channels, 2 * hidden)
        self.inner = nn.ModuleList(inner(hidden) for _ in range(repeats))
        self.project_out = ConvUnit((2 + repeats) * hidden, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.project_in(x)]
        latest = parts[0].chunk(2, dim=1)[1]
        for block in self.inner:
            latest = block(latest)
            parts.append(latest)
        return self.project_out(torch.cat(parts, dim=1))


class PyramidPooling(nn.Module):
    """Max-pool at three growing sizes and merge ("SPPF"). YOLO26's is `residual` and starts without an activation."""

    def __init__(self, channels: int, *, residual: bool) -> None:
        super().__init__()
        self.project_in = ConvUnit(channels, channels // 2, activation=nn.Identity if residual else nn.SiLU)
        self.project_out = ConvUnit(2 * channels, channels)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.project_in(x)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        y = self.project_out(torch.cat(pooled, dim=1))
        return x + y if self.residual else y


class PixelAttention(nn.Module):
    """Multi-head self-attention over all pixels, with a depthwise convolution as position encoding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(channels // 64, 1)
        self.qkv = ConvUnit(channels, 2 * channels, activation=nn.Identity)
        self.position = ConvUnit(channels, channels, 3, groups=channels, activation=nn.Identity)
        self.project_out = ConvUnit(channels, channels, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        head_width = channels // self.heads
        tokens = self.qkv(x).flatten(2).transpose(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)
        query, key, value = tokens.split([head_width // 2, head_width // 2, head_width], dim=3)
        attended = functional.scaled_dot_product_attention(query, key, value)

        def as_map(heads: Tensor) -> Tensor:
            return heads.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

        return self.project_out(as_map(attended) + self.position(as_map(value)))


class AttentionBlock(nn.Module):
    """Residual attention, then a residual feed-forward layer ("PSA")."""

    def __init__(self, channels: int, attention: Callable[[int], nn.Module] = PixelAttention) -> None:
        super().__init__()
        self.attention = attention(channels)
        self.feed_forward = nn.Sequential(
            ConvUnit(channels, 2 * channels), ConvUnit(2 * channels, channels, activation=nn.Identity)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)
