"""Writing H.264 video that browsers play."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Self

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.core.letterbox import scaled_size
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.runtime.draw import draw_on_planes
from lightning_uwdet.video.frames import BT709, Frame, convert, planes_of

with needs_extra("video"):
    import av

_TICK = Fraction(1, 90_000)
_WAITING_PICTURES = 3
# The fastest preset takes 40% of the time of the next, and a fixed quantiser needs no look-ahead.
_ENCODER_OPTIONS = {
    "preset": "ultrafast",
    "qp": "26",
    "g": "60",
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "bt709",
    "color_range": "tv",
}


class VideoWriter:
    """Draws and encodes an MP4 file on a thread of its own.

    The file begins with the first picture, and each later one keeps its distance in time. All take the first one's
    size, reduced to `longest_side` and made even. With no picture there is no file.
    """

    def __init__(self, path: Path, longest_side: int = 1920) -> None:
        self._path, self._longest_side = path, longest_side
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[Future[None]] = deque()
        self._stream: av.VideoStream | None = None
        self._first_time = 0.0
        self._last_pts, self._last_step = -1, round(0.04 / _TICK)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, image: Image, time: float) -> None:
        """Add RGB pixels that are shown from `time` seconds."""
        rgb = av.VideoFrame.from_ndarray(image.copy(), "rgb24")
        self._submit(lambda size: convert(rgb, size, "yuv420p", **BT709), (rgb.width, rgb.height), time)

    def write_drawn(self, frame: Frame, detections: Detections, class_names: Sequence[str]) -> None:
        """Add a frame with its boxes. This is much faster than drawing on its RGB pixels."""

        def drawn(size: tuple[int, int]) -> av.VideoFrame:
            picture, scale = frame.yuv(size), [size[0] / frame.size[0], size[1] / frame.size[1]]
            draw_on_planes(planes_of(picture), replace(detections, xyxy=detections.xyxy * (2 * scale)), class_names)
            return picture

        self._submit(drawn, frame.size, frame.time)

    def close(self) -> None:
        """Finish the file."""
        self._thread.shutdown()
        try:
            self._wait(0)
        finally:
            if (stream := self._stream) is not None:
                self._stream = None
                with stream.container:
                    self._encode(stream, None)

    def _submit(self, render: Callable[[tuple[int, int]], av.VideoFrame], size: tuple[int, int], time: float) -> None:
        if self._stream is None:
            self._stream, self._first_time = self._open(size), time
        stream, pts = self._stream, max(round((time - self._first_time) / _TICK), self._last_pts + 1)
        self._last_pts, self._last_step = pts, pts - self._last_pts if pts else self._last_step

        def add() -> None:
            picture = render((stream.width, stream.height))
            picture.pts, picture.time_base = pts, _TICK
            self._encode(stream, picture)

        self._waiting.append(self._thread.submit(add))
        self._wait(_WAITING_PICTURES)

    def _wait(self, most_waiting: int) -> None:
        while len(self._waiting) > most_waiting:
            self._waiting.popleft().result()

    def _open(self, size: tuple[int, int]) -> av.VideoStream:
        container = av.open(f"file:{self._path}", "w", "mp4", container_options={"movflags": "+faststart"})
        stream = container.add_stream("libx264", options=_ENCODER_OPTIONS)
        stream.width, stream.height = (
            side + side % 2 for side in scaled_size(*size, min(max(size), self._longest_side))
        )
        stream.time_base = stream.codec_context.time_base = _TICK
        stream.thread_count = min(max(usable_cores() // 4, 1), 4)
        return stream

    def _encode(self, stream: av.VideoStream, picture: av.VideoFrame | None) -> None:
        for packet in stream.encode(picture):
            if packet.pts == self._last_pts:  # no later picture ends it
                packet.duration = self._last_step
            stream.container.mux(packet)  # type: ignore[attr-defined]
