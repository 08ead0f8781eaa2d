"""A decoded video frame, which becomes RGB only when asked, and only at the size asked for."""

import threading
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.extras import needs_extra

with needs_extra("video"):
    import av
    from av.video.reformatter import VideoReformatter

_per_thread = threading.local()


@dataclass(frozen=True, eq=False)
class Frame:
    """A `Picture` from a video, upright and with square pixels.

    Attributes:
        decoded: The frame as the decoder gave it.
        time: Seconds from the deployment's start.
        number: Counted from 0 at the deployment's start, at the annotation rate.
        seconds: The stretch of readable video that the frame stands for.
        pixel_aspect: A stored pixel's width over its height: the stream's `sample_aspect_ratio`.
    """

    decoded: av.VideoFrame
    time: float = 0.0
    number: int = 0
    seconds: float = 0.0
    pixel_aspect: Fraction | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The width and height at which a player shows the frame."""
        width, height = round(self.decoded.width * (self.pixel_aspect or 1)), self.decoded.height
        return (height, width) if self._quarter_turns % 2 else (width, height)

    def pixels(self, size: tuple[int, int] | None = None) -> Image:
        """Return RGB pixels at exactly `size`, or at full size."""
        width, height = (size or self.size)[:: -1 if self._quarter_turns % 2 else 1]
        if not hasattr(_per_thread, "reformatter"):
            _per_thread.reformatter = VideoReformatter()
        rgb = _per_thread.reformatter.reformat(self.decoded, width, height, "rgb24", threads=1).to_ndarray()
        return np.ascontiguousarray(np.rot90(rgb, self._quarter_turns))

    @property
    def _quarter_turns(self) -> int:
        return round(self.decoded.rotation / 90) % 4
