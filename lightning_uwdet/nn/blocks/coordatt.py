"""Coordinate attention (Hou et al., 2021)."""

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.blocks.parts import as_map, as_pixels
from lightning_uwdet.nn.layers import batch_norm


class CoordinateAttention(nn.Module):
    """CoordAtt: gate each channel by row and by column, from the means along them.

    Args:
        channels: Width of the input and of the output.
        reduction: How many times narrower the hidden layer is. 16 gives the fish paper's count; the original has 32.
        bias: Give the three convolutions a bias.
    """

    def __init__(self, channels: int, *, reduction: int = 16, bias: bool = True) -> None:
        super().__init__()
        check_range("reduction", reduction, 1)
        hidden = max(channels // reduction, 8)
        self.squeeze = nn.Sequential(nn.Conv2d(channels, hidden, 1, bias=bias), batch_norm(hidden), nn.Hardswish())
        self.row_gate = nn.Conv2d(hidden, channels, 1, bias=bias)
        self.column_gate = nn.Conv2d(hidden, channels, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        pixels = as_pixels(x)
        rows, columns = self.gate_logits(pixels.mean(2), pixels.mean(1))
        return x * rows.sigmoid() * columns.sigmoid()

    def gate_logits(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Turn `(B, H, C)` and `(B, W, C)` summaries into `(B, C, H, 1)` and `(B, C, 1, W)` logits."""
        strip = self.squeeze(as_map(torch.cat([rows, columns], dim=1).unsqueeze(2)))
        rows, columns = strip.split([rows.shape[1], columns.shape[1]], dim=2)
        return self.row_gate(rows), self.column_gate(columns.transpose(2, 3))
