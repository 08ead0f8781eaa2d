"""Improved coordinate attention, reconstructed from the fish paper's parameter count and GFLOPs.

No definition of it was found. Those two figures fix the layers and show that they run twice; the wiring is a guess.
"""

from torch import Tensor

from lightning_uwdet.nn.blocks.coordatt import CoordinateAttention
from lightning_uwdet.nn.blocks.parts import as_pixels, maximum


class ImprovedCoordinateAttention(CoordinateAttention):
    """ImCA (a reconstruction): bias-free coordinate attention over both means and maxima.

    Args:
        channels: Width of the input and of the output.
        reduction: How many times narrower the hidden layer is.
    """

    def __init__(self, channels: int, *, reduction: int = 16) -> None:
        super().__init__(channels, reduction=reduction, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        pixels = as_pixels(x)
        mean_rows, mean_columns = self.gate_logits(pixels.mean(2), pixels.mean(1))
        max_rows, max_columns = self.gate_logits(maximum(pixels, 2), maximum(pixels, 1))
        return x * (mean_rows + max_rows).sigmoid() * (mean_columns + max_columns).sigmoid()
