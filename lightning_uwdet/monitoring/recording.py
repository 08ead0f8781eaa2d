"""Writing a camera's video: its own stream as it came, and the analysed frames with their boxes."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.letterbox import scaled_size
from lightning_uwdet.monitoring.video_store import VideoStore
from lightning_uwdet.runtime.draw import draw_detections
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.writing import VideoWriter

logger = logging.getLogger(__name__)

_CLIP_LONG_SIDE = 960
_PAUSE_SECONDS = 10
_LONGEST_STEP_SECONDS = 10


class _Recorder(ABC):
    """Cuts one camera's video into files. A failure costs some video, and stops nothing else."""

    def __init__(self, store: VideoStore, names: tuple[str, ...]) -> None:
        self._store = store
        self._names = names
        self._lock = threading.RLock()
        self._path: Path | None = None
        self._started = self._paused_until = 0.0
        self._problem: str | None = None

    def end_segment(self) -> None:
        """Finish the open file, if there is one."""
        with self._lock:
            path, self._path = self._path, None
            if path is None:
                return
            try:
                try:
                    self._close_file()
                finally:
                    self._store.finish(path)
            except (av.FFmpegError, OSError) as error:
                self._warn(error)

    def close(self) -> None:
        """Finish for good, though the camera's thread may still be running."""
        with self._lock:
            self._paused_until = float("inf")
            self.end_segment()

    @abstractmethod
    def _close_file(self) -> None: ...

    @contextmanager
    def _writing(self, now: float) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (av.FFmpegError, OSError, ValueError) as error:
                self._warn(error)
                self.end_segment()
                self._paused_until = now + _PAUSE_SECONDS

    def _end_if_complete(self, now: float) -> None:
        if self._path and self._store.is_complete(self._path, now - self._started):
            self.end_segment()
            self._problem = None

    def _warn(self, error: Exception) -> None:
        problem = getattr(error, "strerror", None) or str(error)
        if problem != self._problem:
            logger.warning("recording %s: %s. Video is being dropped.", "/".join(self._names), problem)
        self._problem = problem


class RawRecorder(_Recorder):
    """Copies packets into files that each start on a keyframe, in formats that a kill leaves playable."""

    def __init__(self, store: VideoStore, cage: str, camera: str) -> None:
        super().__init__(store, (cage, camera, "raw"))
        self._container: Any = None
        self._size = self._shift = self._last_stamp = 0

    def write(self, packet: Any, now: float) -> None:
        """Add the stream's next packet."""
        with self._writing(now):
            if packet.is_keyframe:
                self._end_if_complete(now)
                if self._path is None and now >= self._paused_until:
                    self._open_file(packet.stream, now)
            if self._path:
                self._size += packet.size * 33 // 32 + 1000  # no less than the container adds
                self._store.grow(self._path, self._size)
                self._container.mux(self._copy(packet))

    def _open_file(self, stream: av.VideoStream, now: float) -> None:
        suffix, kind = (".ts", "mpegts") if stream.codec_context.name in ("h264", "hevc") else (".mkv", "matroska")
        self._path, self._started = self._store.begin(self._names, suffix), now
        self._size, self._last_stamp = 0, -1
        self._container = av.open(f"file:{self._path}", "w", kind, container_options={"flush_packets": "1"})
        self._container.add_stream_from_template(stream, opaque=True)

    def _copy(self, packet: Any) -> Any:
        """Muxing changes a packet, and the decoder has yet to see this one."""
        stamp = packet.pts if packet.dts is None else packet.dts
        step = None if stamp is None else stamp + self._shift - self._last_stamp
        if step is None or self._last_stamp < 0 or not 0 < step * packet.time_base < _LONGEST_STEP_SECONDS:
            step = 1  # the file's start, or a camera's clock that has jumped
            self._shift = self._last_stamp + step - (stamp or 0)
        self._last_stamp += step
        copy = av.Packet(bytes(packet))
        copy.stream, copy.time_base, copy.is_keyframe = self._container.streams[0], packet.time_base, packet.is_keyframe
        copy.dts, copy.pts = self._last_stamp, max(self._last_stamp, (packet.pts or 0) + self._shift)
        return copy

    def _close_file(self) -> None:
        container, self._container = self._container, None
        if container:
            container.close()


class ClipRecorder(_Recorder):
    """Draws the boxes that score `threshold` or more on the analysed frames."""

    def __init__(self, store: VideoStore, cage: str, camera: str, class_names: Sequence[str], threshold: float) -> None:
        super().__init__(store, (cage, camera, "boxes"))
        self._class_names = class_names
        self._threshold = threshold
        self._writer: VideoWriter | None = None

    def write(self, frame: Frame, found: Detections) -> None:
        """Add the next analysed frame."""
        with self._writing(frame.time):
            self._end_if_complete(frame.time)
            if self._path is None and frame.time >= self._paused_until:
                self._path, self._started = self._store.begin(self._names, ".mp4"), frame.time
                self._writer = VideoWriter(self._path)
            if self._path and self._writer:
                self._store.grow(self._path, self._path.stat().st_size if self._path.exists() else 0)
                size = scaled_size(*frame.size, min(max(frame.size), _CLIP_LONG_SIDE))
                assert found.scores is not None
                scaled = Detections(found.xyxy * size[0] / frame.size[0], found.class_ids, found.scores)
                shown = scaled[found.scores >= np.float32(self._threshold)]
                drawn = draw_detections(frame.pixels(size), shown, self._class_names)
                self._writer.write(drawn, frame.time - self._started)

    def _close_file(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
