"""Writing H.264 video that browsers play."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import cv2

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.extras import needs_extra

with needs_extra("video"):
    import av

_TIME_BASE = Fraction(1, 90_000)


class VideoWriter:
    """Writes an MP4 file in which each picture keeps its own time."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(f"file:{path}", "w", "mp4", container_options={"movflags": "+faststart"})
        self._stream: av.VideoStream | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, image: Image, time: float) -> None:
        """Add RGB pixels that are shown from `time` seconds."""
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", options={"preset": "ultrafast"})
            self._stream.height, self._stream.width = (side + side % 2 for side in image.shape[:2])
            self._stream.time_base = self._stream.codec_context.time_base = _TIME_BASE
        frame = av.VideoFrame.from_ndarray(cv2.resize(image, (self._stream.width, self._stream.height)), "rgb24")
        frame.pts, frame.time_base = round(time / _TIME_BASE), _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Finish the file."""
        if self._stream is not None:
            self._container.mux(self._stream.encode(None))
        self._container.close()
