"""A decoded video frame, which becomes RGB only when asked, and only at the size asked for."""

import threading
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.extras import needs_extra

with needs_extra("video"):
    import av
    from av.video.reformatter import VideoReformatter

BT709 = {"dst_colorspace": "ITU709", "dst_color_range": "MPEG"}
"""Arguments to `convert` for the colours of HD video, which every player shows alike."""

_UNTAGGED = 2  # AVCOL_SPC_UNSPECIFIED
_per_thread = threading.local()


@dataclass(frozen=True, eq=False)
class Frame:
    """A `Picture` from a video, upright and with square pixels. Of an interlaced frame it shows one field.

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
        return self._turned((max(round(self.decoded.width * (self.pixel_aspect or 1)), 1), self.decoded.height))

    def pixels(self, size: tuple[int, int] | None = None) -> Image:
        """Return RGB pixels at exactly `size`, or at full size."""
        size, frame = self._turned(size or self.size), self._progressive()
        if (frame.width, frame.height) != size and not (frame.format.is_rgb or frame.format.has_palette):
            frame = convert(frame, size, "yuv420p")  # two steps take 40% of the time of one that does both
        rgb = convert(frame, size, "rgb24", src_colorspace=self._assumed_matrix()).to_ndarray()
        return np.ascontiguousarray(np.rot90(rgb, self._quarter_turns))

    def yuv(self, size: tuple[int, int]) -> av.VideoFrame:
        """Return an upright copy in BT.709 yuv420p, to draw on and encode. The sides of `size` must be even."""
        stored = convert(
            self._progressive(), self._turned(size), "yuv420p", src_colorspace=self._assumed_matrix(), **BT709
        )
        upright = av.VideoFrame(*size, "yuv420p")
        for source, target in zip(planes_of(stored), planes_of(upright), strict=True):
            target[:] = np.rot90(source, self._quarter_turns)
        return upright

    @property
    def _quarter_turns(self) -> int:
        return round(self.decoded.rotation / 90) % 4

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._quarter_turns % 2 else size

    def _assumed_matrix(self) -> str | None:
        """Untagged video is BT.709 if it is HD, as players take it. FFmpeg alone would take it for BT.601."""
        is_hd = self.decoded.width >= 1280 or self.decoded.height > 576
        return ("ITU709" if is_hd else "ITU601") if self.decoded.colorspace == _UNTAGGED else None

    def _progressive(self) -> av.VideoFrame:
        """The two fields were taken at different times, so together they show a moving fish twice."""
        frame = self.decoded
        if not frame.interlaced_frame or frame.format.has_palette or frame.height < 4:
            return frame
        field = av.VideoFrame(frame.width, frame.height // 2, frame.format.name)
        field.colorspace, field.color_range = frame.colorspace, frame.color_range
        for source, target in zip(frame.planes, field.planes, strict=True):
            length = min(source.line_size, target.line_size)
            _rows(target)[:, :length] = _rows(source)[: 2 * target.height : 2, :length]
        return field


def convert(frame: av.VideoFrame, size: tuple[int, int], pixel_format: str, **colours: Any) -> av.VideoFrame:
    """Scale and convert on this thread alone. The result is `frame` itself if nothing had to change."""
    if not hasattr(_per_thread, "reformatter_for"):  # setting one up costs more than using it
        _per_thread.reformatter_for = lru_cache(maxsize=8)(lambda *_: VideoReformatter())
    reformatter = _per_thread.reformatter_for(frame.width, frame.height, size, pixel_format)
    return reformatter.reformat(frame, *size, pixel_format, threads=1, **colours)


def planes_of(frame: av.VideoFrame) -> list[Array]:
    """Return a `(height, width)` view of each plane of an 8-bit planar frame."""
    return [_rows(plane)[:, : plane.width] for plane in frame.planes]


def _rows(plane: av.video.plane.VideoPlane) -> Array:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]
