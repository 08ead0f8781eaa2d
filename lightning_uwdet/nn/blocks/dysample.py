"""DySample (Liu et al., 2023): upsampling by learned offsets."""

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.blocks.parts import as_map, as_pixels


class DySample(nn.Module):
    """DySample: double the resolution, sampling each group of channels where the features point.

    The bilinear sampling is four row look-ups, since `grid_sample` has no deterministic gradient on a GPU.

    Args:
        channels: Width of the input and of the output.
        groups: How many groups of channels have offsets of their own.
    """

    def __init__(self, channels: int, *, groups: int = 4) -> None:
        super().__init__()
        if groups < 1 or channels % groups:
            raise UwdetError(f"groups must divide the width, {channels}, and {groups} does not.")
        self.groups = groups
        self.offsets = nn.Conv2d(channels, 8 * groups, 1)
        nn.init.normal_(self.offsets.weight, std=0.001)
        nn.init.zeros_(self.offsets.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        # Positions stay in float32: half precision cannot tell a quarter pixel apart far from the origin.
        offsets = as_pixels(nn.functional.pixel_shuffle(0.25 * self.offsets(x).float(), 2))
        shift_x, shift_y = offsets.chunk(2, dim=3)  # (B, 2H, 2W, groups)
        left, right, toward_right = _neighbours(_centres(width, x.device)[:, None] + shift_x, width)
        top, bottom, toward_bottom = _neighbours(_centres(height, x.device)[:, None, None] + shift_y, height)

        table = as_pixels(x).reshape(-1, channels // self.groups)
        first_row = torch.arange(batch, device=x.device)[:, None, None, None] * height
        group = torch.arange(self.groups, device=x.device)

        def sample(row: Tensor, column: Tensor, weight: Tensor) -> Tensor:
            entries = ((first_row + row) * width + column) * self.groups + group
            return table.index_select(0, entries.flatten()) * weight.reshape(-1, 1).to(x.dtype)

        sampled = (
            sample(top, left, (1 - toward_bottom) * (1 - toward_right))
            + sample(top, right, (1 - toward_bottom) * toward_right)
            + sample(bottom, left, toward_bottom * (1 - toward_right))
            + sample(bottom, right, toward_bottom * toward_right)
        )
        return as_map(sampled.reshape(batch, 2 * height, 2 * width, channels))


def _centres(size: int, device: torch.device) -> Tensor:
    """Return where the output's pixel centres lie along one axis of the input."""
    return torch.arange(2 * size, device=device) / 2 - 0.25


def _neighbours(positions: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pixel before and after each position, and the weight of the latter."""
    # A diverged run must reach the check on its loss, not an index out of range here.
    positions = positions.nan_to_num().clamp(0, size - 1)
    before = positions.detach().long()
    return before, (before + 1).clamp(max=size - 1), positions - before
