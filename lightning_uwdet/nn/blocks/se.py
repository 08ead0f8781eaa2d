"""Squeeze and excitation (Hu et al., 2018)."""

from torch import Tensor, nn

from lightning_uwdet.nn.blocks.parts import excitation, spatial_mean


class SqueezeExcitation(nn.Module):
    """SE: gate each channel from the means of all channels.

    Args:
        channels: Width of the input and of the output.
        reduction: How many times narrower the hidden layer is.
        bias: Give both layers a bias, which the published formula lacks.
    """

    def __init__(self, channels: int, *, reduction: int = 16, bias: bool = False) -> None:
        super().__init__()
        self.excitation = excitation(channels, reduction, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excitation(spatial_mean(x)).sigmoid()
