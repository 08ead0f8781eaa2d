"""The channel self-attention block of Flat U-Net (arXiv 2502.07259).

The original builds a C x C x H x H tensor and then averages it. Averaging first gives the same scores.
"""

from torch import Tensor, nn

from lightning_uwdet.nn.blocks.parts import as_pixels
from lightning_uwdet.nn.layers import batch_norm


class ChannelSelfAttention(nn.Module):
    """CSA_ConvBlock: weight the channels of a 3x3 convolution by how well two others agree.

    Args:
        channels: Width of the input and of the output.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.key = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.value = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = batch_norm(channels)

    def forward(self, x: Tensor) -> Tensor:
        query, key = (as_pixels(conv(x)).mean(1).float() for conv in (self.query, self.key))  # (B, W, C)
        scores = (query * key.sum(2, keepdim=True)).sum(1) * x.shape[3] ** -0.5
        weights = scores.softmax(1).to(x.dtype)[:, :, None, None]
        return self.norm(x + weights * self.value(x)).relu()
