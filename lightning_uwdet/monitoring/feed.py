"""One camera's connection: receiving, reconnecting, and asking for a worker whenever a frame is due."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from lightning_uwdet.monitoring.backoff import Backoff
from lightning_uwdet.monitoring.buffer import DamagedStreamError, PacketBuffer, packet_seconds
from lightning_uwdet.monitoring.ledger import Ledger
from lightning_uwdet.monitoring.recording import RawRecorder
from lightning_uwdet.monitoring.sources import TIMEOUT_SECONDS, Source
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.packets import on_one_clock, read_packets, time_by_arrival, video_stream
from lightning_uwdet.video.streams import StreamError

logger = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 15
_NO_VIDEO = f"no video for {TIMEOUT_SECONDS:g} s"


class Feed:
    """Receives in a thread of its own and decodes nothing there, so it never falls behind its camera.

    Args:
        label: Names the camera in the log.
        source: Its video.
        ledger: Is told of every trouble.
        ask_for_worker: Called when a frame is due. The worker calls `take`, and then `release`.
        recorder: Gets every packet.

    Attributes:
        is_watched: It is the cage's turn.
        is_wanted: It is, or soon will be, so the camera should be connected.
    """

    def __init__(
        self,
        label: str,
        source: Source,
        ledger: Ledger,
        ask_for_worker: Callable[[], None],
        recorder: RawRecorder | None,
    ) -> None:
        self._label = label
        self._source = source
        self._ledger = ledger
        self._ask_for_worker = ask_for_worker
        self._recorder = recorder
        self._backoff = Backoff(label, _LONGEST_WAIT_SECONDS)
        self._buffer: PacketBuffer | None = None
        self._pixel_aspect: Fraction | None = None
        self._is_due = False
        self._asked_at: float | None = None
        self.is_watched = self.is_wanted = False

    def run(self, stop: threading.Event) -> None:
        """Receive until `stop` is set, or a file has ended."""
        was_needed = False
        while not stop.is_set():
            if not self._is_needed:
                was_needed = False
                stop.wait(0.05)
                continue
            if not was_needed:
                self._ledger.note("connecting")
            was_needed = True
            problem = self._connect(stop)
            if problem and self._source.is_file:
                self._ledger.note("ended")
                logger.info("%s: %s.", self._label, problem)
                return
            if problem:
                self._ledger.note("unreachable")
                self._backoff.failed(problem, stop)

    def take(self) -> Frame | None:
        """Decode and return the newest frame, timed by `time.monotonic`. With None, the next packet asks again."""
        buffer, newest, self._is_due = self._buffer, None, False
        try:
            newest = buffer.newest() if buffer else None
        except DamagedStreamError:
            self._ledger.note("damaged")
        if newest is None:
            self._is_due = True
            return None
        return Frame(newest[0], newest[1], pixel_aspect=self._pixel_aspect)

    def release(self) -> None:
        """Let the feed ask for a worker again. It asks for one at a time, so its frames stay in order."""
        self._asked_at = None

    @property
    def _is_needed(self) -> bool:
        # A file stands for a live camera, whose time runs on between turns.
        return self.is_wanted or self._recorder is not None or self._source.is_file

    def _connect(self, stop: threading.Event) -> str | None:
        """Receive for as long as one connection lasts, and return what ended it, if the monitor did not."""
        try:
            with self._source.open() as container:
                return self._receive(container, stop)
        except av.ExitError:
            return _NO_VIDEO
        except (StreamError, av.FFmpegError, OSError, UnicodeError) as error:
            return getattr(error, "strerror", None) or str(error)  # the whole of FFmpeg's message quotes the address
        finally:
            self._buffer = None
            if self._recorder:
                self._recorder.end_segment()

    def _receive(self, container: InputContainer, stop: threading.Event) -> str | None:
        stream = video_stream(container)
        if stream is None:
            return "it holds no video that can be decoded"
        self._pixel_aspect = stream.sample_aspect_ratio
        self._buffer = buffer = PacketBuffer(stream.codec_context, self._ledger.interval)
        for packet in _at_true_speed(container, stream, stop) if self._source.is_file else _live(container, stream):
            self._accept(buffer, packet, time.monotonic())
            if stop.is_set() or not self._is_needed:
                return None
        return "the video has ended"

    def _accept(self, buffer: PacketBuffer, packet: Any, now: float) -> None:
        try:
            if buffer.push(packet, now, watched=self.is_watched):
                self._is_due = True
                self._backoff.succeeded()
        except DamagedStreamError:
            self._ledger.note("damaged")
        asked_at = self._asked_at
        if asked_at is None and self._is_due and self.is_watched:
            self._asked_at = now
            self._ask_for_worker()
        elif asked_at is not None and now - asked_at > self._ledger.interval:
            self._ledger.note("overloaded", asked_at)
        if self._recorder:
            self._recorder.write(packet, now)


def _live(container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    last_video = time.monotonic()
    for packet in container.demux():  # all streams, because FFmpeg does not time out while sound keeps coming
        if packet.stream.index == stream.index and packet.size:
            time_by_arrival(packet)
            yield packet
            last_video = time.monotonic()
        elif time.monotonic() - last_video > TIMEOUT_SECONDS:
            raise TimeoutError(_NO_VIDEO)


def _at_true_speed(container: InputContainer, stream: av.VideoStream, stop: threading.Event) -> Iterator[Any]:
    start = None
    for packet in on_one_clock(read_packets(container, stream), stream):
        if isinstance(packet, av.Packet):
            position = packet_seconds(packet) or 0.0
            start = start or time.monotonic() - position
            stop.wait(start + position - time.monotonic())
            yield packet
