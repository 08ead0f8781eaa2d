"""Decoding only the packets that sampling needs, and handing on only the pictures that are sound."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.video.packets import Break, frame_rate, has_decoding_times_only, on_one_clock

with needs_extra("video"):
    import av

if TYPE_CHECKING:
    from lightning_uwdet.video.packets import Packet

_MOST_HELD_PACKETS = 300
_MOST_THREADS = 4


class Moment(NamedTuple):
    """A frame of readable video at `time` on the stream's clock. `decoded` is None if it was not wanted."""

    time: float
    decoded: av.VideoFrame | None


class Decoder:
    """Turns packets into moments, in order of time.

    A frame that follows damage is built on it, so nothing is handed on from there to the next keyframe.

    Args:
        stream: The video stream.
        is_wanted: Asked about each packet's time, in the order of decoding. Other frames are decoded only where a
            wanted one needs them.
    """

    def __init__(self, stream: av.VideoStream, is_wanted: Callable[[float], bool]) -> None:
        threads = min(usable_cores(), _MOST_THREADS)
        self._stream, self._codec = stream, stream.codec_context
        # Not slice threads, the default: with them the H.264 decoder does not report damage.
        self._codec.thread_type, self._codec.thread_count = "FRAME", threads
        if self._codec.name == "mjpeg":  # by default it passes on a half-decoded picture as sound
            self._codec.options = {"err_detect": "explode"}
        self._tick = float(stream.time_base or 0)
        self._step = round(1 / frame_rate(stream) / self._tick)
        self._is_wanted = is_wanted
        # Without times of display, each picture that comes out takes the earliest time not yet used.
        self._unused: list[int] | None = [] if has_decoding_times_only(stream) else None
        self._latest = 0  # the greatest timestamp that has come out
        self._awaited: Packet | None = None  # the wanted packet that is shown last
        self._in_flight: deque[Packet] = deque(maxlen=threads)
        self._passed: list[int] = []  # a heap of the times of frames that were not wanted
        self._keyframes: deque[int] = deque(maxlen=64)
        self._whole_keyframes = 0.0
        self._faults: list[tuple[int, int]] = []  # a heap: the first time that each can spoil, and its own
        self._damaged_at: int | None = None

    def moments(self, packets: Iterable["Packet"]) -> Iterator[Moment | Break]:
        """Decode `packets` to their end."""
        held: list[Packet] = []  # not wanted, but a wanted frame may yet be built on them
        for packet, following in pairwise(chain(on_one_clock(packets, self._stream), [None])):
            if isinstance(packet, Break):
                yield from self._restart(held)
                yield packet
                continue
            assert packet is not None
            if held and isinstance(following, av.Packet) and self._stands_alone(packet, following):
                yield from self._restart(held)
            held.append(packet)
            is_wanted = self._is_wanted(_pts(packet) * self._tick) or self._unused is not None
            if is_wanted or self._damaged_at is not None or len(held) > _MOST_HELD_PACKETS:
                for earlier in held:
                    yield from self._decode(earlier, is_wanted=is_wanted and earlier is packet)
                held.clear()
        yield from self._restart(held)
        if self._faults:
            yield Break.DAMAGE

    def _stands_alone(self, packet: "Packet", following: "Packet") -> bool:
        """Whether no frame from here on needs an earlier packet. In an open group, the next one is shown first."""
        return packet.is_keyframe and _pts(following) > _pts(packet) and self._whole_keyframes >= 2

    def _restart(self, held: list["Packet"]) -> Iterator[Moment | Break]:
        """Pass over the held packets, and empty the decoder."""
        for packet in held:
            self._pass_over(packet)
            if packet.is_corrupt:
                self._note_fault(packet)
        held.clear()
        if self._in_flight:
            yield from self._receive(None)
            self._codec.flush_buffers()
            self._in_flight.clear()
            # While it empties a decoder, PyAV keeps quiet about an error that follows a good frame.
            if self._awaited and _pts(self._awaited) > self._latest + 0.75 * self._step:
                self._note_fault(self._awaited)
            self._awaited = None
        yield from self._passed_before(math.inf)

    def _decode(self, packet: "Packet", *, is_wanted: bool) -> Iterator[Moment | Break]:
        self._codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        self._in_flight.append(packet)
        if not is_wanted:
            self._pass_over(packet)
        elif self._unused is not None:
            heapq.heappush(self._unused, packet.dts or 0)
        elif not packet.is_discard:
            self._awaited = max(packet, self._awaited or packet, key=_pts)
        if packet.is_keyframe:
            self._keyframes.append(_pts(packet))
        if packet.is_corrupt:
            self._note_fault(packet)
        yield from self._receive(packet)

    def _receive(self, packet: "Packet | None") -> Iterator[Moment | Break]:
        try:
            pictures = self._codec.decode(packet)
        except av.FFmpegError:
            self._note_fault(self._in_flight[0])  # with threads, an error comes back that many packets late
            return
        for picture in pictures:
            if (pts := self._time_of(picture)) is None:
                continue
            if picture.key_frame:
                self._whole_keyframes += 1
            elif pts in self._keyframes and self._unused is None:  # it only begins a gradual refresh
                self._whole_keyframes = -math.inf
            if picture.is_corrupt:
                heapq.heappush(self._faults, (pts, pts))
            is_wanted = pts not in self._passed
            yield from self._passed_before(pts)
            yield from self._judge(pts, picture, is_wanted=is_wanted)

    def _time_of(self, picture: av.VideoFrame) -> int | None:
        # A keyframe is shown after all that has come out so far, so any earlier times left belong to lost frames.
        self._latest = max(self._latest, picture.pts or 0)
        while picture.key_frame and self._unused and self._unused[0] < self._latest:
            heapq.heappop(self._unused)
        return heapq.heappop(self._unused) if self._unused else picture.pts

    def _pass_over(self, packet: "Packet") -> None:
        if not packet.is_discard:  # which a trimmed file keeps only to build other frames on
            heapq.heappush(self._passed, _pts(packet))

    def _note_fault(self, packet: "Packet") -> None:
        # Where the times are those of decoding, a frame may be shown before its own.
        lead = 0 if self._unused is None else self._codec.reorder_depth * self._step
        heapq.heappush(self._faults, ((packet.dts or 0) - lead, _pts(packet)))

    def _passed_before(self, pts: float) -> Iterator[Moment | Break]:
        while self._passed and self._passed[0] <= pts:
            if (passed := heapq.heappop(self._passed)) < pts:
                yield from self._judge(passed, None, is_wanted=False)

    def _judge(self, pts: int, picture: av.VideoFrame | None, *, is_wanted: bool) -> Iterator[Moment | Break]:
        while self._faults and self._faults[0][0] <= pts:
            fault = heapq.heappop(self._faults)[1]
            self._damaged_at = fault if self._damaged_at is None else max(fault, self._damaged_at)
        if self._damaged_at is not None:
            yield Break.DAMAGE
            if picture is None or pts <= self._damaged_at or not (picture.key_frame or pts in self._keyframes):
                return
            self._damaged_at, is_wanted = None, True
        yield Moment(pts * self._tick, picture if is_wanted else None)


def _pts(packet: "Packet") -> int:
    return packet.pts or 0
