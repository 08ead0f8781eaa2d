"""The receptive-field aggregation block of the debris paper.

That paper cites RFAConv but describes the aggregator of UniConvNet (arXiv 2508.09000), and only the latter gives its
parameter count. This is that aggregator, followed by the 1x1 convolution of the paper's Eq. 1.
"""

import torch
from torch import Tensor, nn

from lightning_uwdet.nn.blocks.parts import as_map, as_pixels, channel_norm, depthwise, quarter_of


class ReceptiveFieldAggregator(nn.Module):
    """RFA: take in the channels a quarter at a time, through 7x7, 9x9 and 11x11 modulation.

    It works on `(B, H, W, C)`, where each 1x1 convolution is a linear layer.

    Args:
        channels: Width of the input and of the output; a multiple of 4.
        project: End with the 1x1 convolution of Eq. 1, which UniConvNet lacks.
    """

    def __init__(self, channels: int, *, project: bool = True) -> None:
        super().__init__()
        quarter = quarter_of(channels)
        self.norm = channel_norm(channels)
        self.steps = nn.ModuleList(
            _AggregationStep(taken * quarter, quarter, kernel) for taken, kernel in enumerate((7, 9, 11), start=1)
        )
        self.project = nn.Linear(channels, channels) if project else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        gathered, *waiting = self.norm(as_pixels(x)).chunk(4, dim=3)
        for step, quarter in zip(self.steps, waiting, strict=True):
            gathered = step(gathered, quarter)
        return as_map(self.project(gathered))


class _AggregationStep(nn.Module):
    """Modulate the `width` channels gathered so far by their wide context, and join one more quarter to them."""

    def __init__(self, width: int, quarter: int, kernel: int) -> None:
        super().__init__()
        is_first = width == quarter
        self.norm = nn.Identity() if is_first else channel_norm(width)
        self.context = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.far = depthwise(width, kernel)
        self.value = nn.Linear(width, width)
        self.mix = nn.Linear(width, width)
        self.local = nn.Linear(quarter, quarter)
        self.near = depthwise(quarter, 3)
        self.couple = nn.Identity() if is_first else nn.Linear(width, quarter)

    def forward(self, gathered: Tensor, quarter: Tensor) -> Tensor:
        gathered = self.norm(gathered)
        context = as_pixels(self.far(as_map(self.context(gathered))))
        local = as_pixels(self.near(as_map(self.local(quarter))))
        return torch.cat([local + self.couple(context), self.mix(context * self.value(gathered))], dim=3)
