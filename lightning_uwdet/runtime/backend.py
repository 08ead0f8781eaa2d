"""What runs a network for a `Detector`."""

from abc import ABC, abstractmethod

from lightning_uwdet.core.arrays import Array

MAX_LANES = 8
"""More threads than this mostly wait for the interpreter's lock, and each holds a network's working memory."""


class Backend(ABC):
    """Runs a network. Any thread may call it.

    Attributes:
        needs_nms: False if the network gives one box per object.
        canvas: The only `(width, height)` that it takes; None if it takes any.
        lanes: How many calls at once keep the machine busy.
        batch_size: How many canvases a call should have, when many are waiting.
    """

    needs_nms: bool = True
    canvas: tuple[int, int] | None = None
    lanes: int = 1
    batch_size: int = 1

    @abstractmethod
    def __call__(self, canvases: Array) -> tuple[Array, Array]:
        """Turn `(B, H, W, 3)` RGB bytes into `(B, A, 4)` boxes in canvas pixels and `(B, A, classes)` scores."""

    def for_throughput(self) -> "Backend":
        """Return the same network, set up for the most pictures a second rather than the quickest single answer."""
        return self
