"""The receptive-field aggregation block of the debris paper.

That paper cites RFAConv but describes the aggregator of UniConvNet (arXiv 2508.09000), and only the latter gives its
parameter count. This is that aggregator, followed by the 1x1 convolution of the paper's Eq. 1.
"""

import torch
from torch import Tensor, nn

from lightning_uwdet.nn.blocks.parts import ChannelNorm, depthwise, quarter_of


class ReceptiveFieldAggregator(nn.Module):
    """RFA: take in the channels a quarter at a time, through 7x7, 9x9 and 11x11 modulation.

    Args:
        channels: Width of the input and of the output; a multiple of 4.
        project: End with the 1x1 convolution of Eq. 1, which UniConvNet lacks.
    """

    def __init__(self, channels: int, *, project: bool = True) -> None:
        super().__init__()
        quarter = quarter_of(channels)
        self.norm = ChannelNorm(channels)
        self.steps = nn.ModuleList(
            _AggregationStep(taken * quarter, quarter, kernel) for taken, kernel in enumerate((7, 9, 11), start=1)
        )
        self.project = nn.Conv2d(channels, channels, 1) if project else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        gathered, *waiting = self.norm(x).chunk(4, dim=1)
        for step, quarter in zip(self.steps, waiting, strict=True):
            gathered = step(gathered, quarter)
        return self.project(gathered)


class _AggregationStep(nn.Module):
    """Modulate the `width` channels gathered so far by their wide context, and join one more quarter to them."""

    def __init__(self, width: int, quarter: int, kernel: int) -> None:
        super().__init__()
        is_first = width == quarter
        self.norm = nn.Identity() if is_first else ChannelNorm(width)
        self.context = nn.Sequential(nn.Conv2d(width, width, 1), nn.GELU(), depthwise(width, kernel))
        self.value = nn.Conv2d(width, width, 1)
        self.mix = nn.Conv2d(width, width, 1)
        self.local = nn.Sequential(nn.Conv2d(quarter, quarter, 1), depthwise(quarter, 3))
        self.couple = nn.Identity() if is_first else nn.Conv2d(width, quarter, 1)

    def forward(self, gathered: Tensor, quarter: Tensor) -> Tensor:
        gathered = self.norm(gathered)
        context = self.context(gathered)
        return torch.cat([self.local(quarter) + self.couple(context), self.mix(context * self.value(gathered))], dim=1)
