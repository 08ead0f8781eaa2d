"""The choices that learn nothing, built like any other block."""

from torch import nn


class Identity(nn.Identity):
    """Nothing: the control for a slot."""

    def __init__(self, channels: int) -> None:
        super().__init__()


class Nearest(nn.Upsample):
    """Repeat each pixel twice in both directions."""

    def __init__(self, channels: int) -> None:
        super().__init__(scale_factor=2)
