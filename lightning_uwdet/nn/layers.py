"""The small layers from which networks and blocks are made."""

from collections.abc import Callable
from typing import Self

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

    @classmethod
    def of(cls, conv: nn.Conv2d, norm: nn.BatchNorm2d, activation: nn.Module) -> Self:
        """Join layers that exist already."""
        unit = cls(1, 1)
        unit.conv, unit.norm, unit.activation = conv, norm, activation
        return unit

    def forward(self, x: Tensor) -> Tensor:
        conv, norm = self.conv, self.norm
        if self.training and not norm.training and isinstance(norm, nn.BatchNorm2d):
            # With frozen statistics BatchNorm is a scale and a shift, far cheaper on the kernel than on the output.
            assert norm.running_mean is not None and norm.running_var is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            shift = norm.bias - norm.running_mean * scale
            return self.activation(conv._conv_forward(x, conv.weight * scale[:, None, None, None], shift))
        return self.activation(norm(conv(x)))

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
