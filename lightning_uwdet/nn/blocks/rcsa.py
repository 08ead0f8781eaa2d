"""The residual channel-spatial attention of the debris paper, after DRPCA-Net (arXiv 2507.09541).

The paper's Eq. 5 has an output convolution in every block. Its prose and DRPCA-Net have one per group, as here.
"""

from torch import Tensor, nn
from torch.nn import functional

from lightning_uwdet.core.errors import check_range
from lightning_uwdet.nn.blocks.parts import channel_mean, excitation, spatial_max, spatial_mean
from lightning_uwdet.nn.layers import batch_norm


class DynamicResidualGroup(nn.Module):
    """RCSA: residual blocks with channel attention and a spatial kernel made for each image.

    Args:
        channels: Width of the input and of the output.
        depth: The number of blocks (RCSABs). The paper has four, and DRPCA-Net five.
        reduction: How many times narrower the channel attention's hidden layer is.
    """

    def __init__(self, channels: int, *, depth: int = 4, reduction: int = 16) -> None:
        super().__init__()
        check_range("depth", depth, 1, 32)
        self.blocks = nn.Sequential(*(ResidualAttentionBlock(channels, reduction) for _ in range(depth)))
        self.project = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.blocks(x))


class ResidualAttentionBlock(nn.Module):
    """One RCSAB."""

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1),
            batch_norm(channels),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            batch_norm(channels),
        )
        self.excitation = excitation(channels, reduction)
        self.kernel = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.ReLU(), nn.Conv2d(channels, 9, 1))

    def forward(self, x: Tensor) -> Tensor:
        features = self.features(x)
        means = spatial_mean(features)
        channel_gate = (self.excitation(means) + self.excitation(spatial_max(features))).sigmoid()
        gated = features * channel_gate
        kernels = self.kernel(means * channel_gate)  # the means of `gated`, without another pass over it
        return x + gated * _correlate(channel_mean(gated), kernels).sigmoid()


def _correlate(maps: Tensor, kernels: Tensor) -> Tensor:
    """Filter `(B, 1, H, W)` maps, each with its own 3x3 kernel from `(B, 9, 1, 1)`.

    Nine shifted slices export with a dynamic batch, which a convolution with one group per image does not.
    """
    height, width = maps.shape[2:]
    padded = functional.pad(maps, (1, 1, 1, 1))
    shifted = [padded[:, :, row : row + height, column : column + width] for row in range(3) for column in range(3)]
    first, *others = (view * weight for view, weight in zip(shifted, kernels.split(1, dim=1), strict=True))
    return sum(others, first)
