"""The frames of a network stream. Where analysis is slower than the camera, frames are passed over."""

import errno
import math
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING

from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.video.frame_stream import FrameStream, Timeline
from lightning_uwdet.video.packets import frame_rate, longest_step, time_by_arrival, video_stream
from lightning_uwdet.video.spans import Promise, read_spans
from lightning_uwdet.video.streams import StreamError, open_stream, without_secrets
from lightning_uwdet.video.times import Gap, Window

with needs_extra("video"):
    import av

if TYPE_CHECKING:
    from lightning_uwdet.video.packets import Packet

_LAG_SECONDS = 1.0
_MOST_WAITING_PACKETS = 600
_POLL_SECONDS = 0.1


def read_stream(url: str, window: Window, stop: threading.Event, timeout: float = 10.0) -> FrameStream:
    """Read a stream once, with times from its first keyframe.

    Args:
        url: The stream.
        window: The part to analyse.
        stop: Ends the frames when it is set.
        timeout: The seconds of silence after which the stream counts as broken.
    """
    receiver = _Receiver(url, window, stop, timeout)
    return FrameStream(receiver.timeline, window, receiver.rate, receiver.length or math.inf)


class _Receiver:
    """Takes packets off the network on a thread of its own, so that the number waiting measures the lag."""

    def __init__(self, url: str, window: Window, stop: threading.Event, timeout: float) -> None:
        self._container = open_stream(url, timeout)
        stream = video_stream(self._container)
        if stream is None:
            self._container.close()
            raise StreamError(f"{without_secrets(url)} holds no video that can be decoded.")
        self._stream, self._tick = stream, float(stream.time_base or 0)
        self._window, self._stop, self._timeout = window, stop, timeout
        self.rate = frame_rate(stream)
        self.length = (stream.duration or 0) * self._tick or (self._container.duration or 0) / av.time_base or None
        self._waiting: queue.Queue[Packet | None] = queue.Queue(_MOST_WAITING_PACKETS)
        self._is_done = threading.Event()
        self._failure: str | None = None

    def timeline(self, is_wanted: Callable[[float], bool]) -> Timeline:
        """Yield spans and gaps until the stream ends, breaks or is stopped."""

        def is_wanted_in_time(time: float) -> bool:
            # What has a length is a file on a server, which waits for its reader.
            is_late = self.length is None and self._waiting.qsize() > max(_LAG_SECONDS * self.rate, 2)
            return (not is_late or time >= self._window.stop) and is_wanted(time)

        threading.Thread(target=self._receive, daemon=True).start()
        try:
            packets, end = self._packets(), 0.0
            first = next((packet for packet in islice(packets, _MOST_WAITING_PACKETS) if packet.is_keyframe), None)
            if first := first or next(packets, None):
                origin = (first.pts or 0) * self._tick
                promise = Promise("the stream", self.rate, origin, self.length, longest_step(self._stream))
                for item in read_spans(self._stream, chain([first], packets), promise, 0.0, is_wanted_in_time):
                    if not (isinstance(item, Gap) and self._stop.is_set()):
                        end = item.end or end
                        yield item
            if not self._stop.is_set() and (self._failure or (self._window.stop < math.inf and self.length is None)):
                yield Gap(end, None, self._failure or "the stream ended")
        finally:
            self._is_done.set()

    def _packets(self) -> Iterator["Packet"]:
        while not self._stop.is_set():
            with suppress(queue.Empty):
                if (packet := self._waiting.get(timeout=_POLL_SECONDS)) is None:
                    return
                yield packet

    def _receive(self) -> None:
        with self._container:
            try:
                for packet in self._container.demux(self._stream):
                    time_by_arrival(packet)
                    if packet.size and not self._hand_on(packet):
                        break
            except av.ExitError:
                self._failure = f"nothing came from the stream for {self._timeout:g} s"
            except av.FFmpegError as error:  # its text quotes the URL
                if error.errno != errno.EIO:  # which is how an HTTP stream of no stated length ends
                    self._failure = f"the stream broke off: {error.strerror}"
            finally:
                self._hand_on(None)
                self._is_done.wait()  # the decoder needs the container to the last

    def _hand_on(self, packet: "Packet | None") -> bool:
        while not self._is_done.is_set():
            with suppress(queue.Full):
                self._waiting.put(packet, timeout=_POLL_SECONDS)
                return True
        return False
