"""What runs a network for a `Detector`."""

from abc import ABC, abstractmethod

from lightning_uwdet.core.arrays import Array

GPU_BATCH_SIZE = 8
_MAX_LANES = 8
"""More lanes than this mostly wait for the interpreter's lock, and each holds a network's working memory."""


class Backend(ABC):
    """Runs a network. Any thread may call it.

    Attributes:
        needs_nms: False if the network gives one box per object.
        canvas: The only `(width, height)` that it takes, and then one canvas at a time. None if it takes any.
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


def divide_cores(cores: int) -> tuple[int, int]:
    """Return how many lanes to run, and the threads of each. Lanes never wait for each other, as threads do.

    >>> divide_cores(2), divide_cores(12)
    ((2, 1), (6, 2))
    """
    threads = -(-cores // _MAX_LANES)
    return cores // threads, threads
