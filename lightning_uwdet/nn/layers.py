"""The small layers from which networks and blocks are made."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Activation = Callable[[], nn.Module]
BlockFactory = Callable[[int], nn.Module]
"""Builds a shape-preserving block of the given width."""


def batch_norm(channels: int) -> nn.BatchNorm2d:
    """Return a BatchNorm with the constants that YOLO detectors use throughout."""
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class Fusable(nn.Module):
    """A module that has a cheaper form for inference."""

    def fuse(self) -> None:
        """Change to that form, in place. The module must be in evaluation mode."""
        raise NotImplementedError


class ConvUnit(Fusable):
    """A bias-free convolution, BatchNorm and an activation; padded so that only the stride changes the size."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        groups: int = 1,
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm: nn.Module = batch_norm(out_channels)
        self.activation = activation()
        if hasattr(self.activation, "inplace"):
            self.activation.inplace = True  # type: ignore[assignment]

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def fuse(self) -> None:
        """Fold the BatchNorm into the convolution."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class SplitWrapper(nn.Module):
    """Run `inner` on half of the channels, between two 1x1 units.

    C2PSA and C2ICARE are both this wrapper, so its two units carry their weights from one to the other.
    """

    def __init__(self, channels: int, inner: BlockFactory) -> None:
        super().__init__()
        half = channels // 2
        self.project_in = ConvUnit(channels, 2 * half)
        self.inner = inner(half)
        self.project_out = ConvUnit(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, active = self.project_in(x).chunk(2, dim=1)
        return self.project_out(torch.cat([bypass, self.inner(active)], dim=1))
