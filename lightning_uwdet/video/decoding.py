"""Decoding only the packets that sampling needs, and handing on only the pictures that are sound."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.core.parallel import usable_cores

with needs_extra("video"):
    import av

if TYPE_CHECKING:
    from av.container import InputContainer

    Packet = av.Packet[Any]

_MOST_HELD_PACKETS = 300
_MOST_READ_ERRORS = 100
_MOST_THREADS = 4


class Moment(NamedTuple):
    """A frame of readable video at `time` on the stream's clock. `decoded` is None if it was not wanted."""

    time: float
    decoded: av.VideoFrame | None


class Break(Enum):
    """What parts the moment before it from the moment after."""

    DAMAGE = "damage"
    NEW_CLOCK = "new clock"


def video_stream(container: "InputContainer") -> av.VideoStream | None:
    """Return the largest moving picture: not cover art, and not a camera's preview track."""
    stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
    moving = [stream for stream in container.streams.video if stream.codec_context and not stream.disposition & stills]
    return max(moving, key=lambda stream: stream.width * stream.height, default=None)


def frame_rate(stream: av.VideoStream) -> float:
    """Return the rate at which every frame has a number of its own; for variable-rate video, the usual fastest."""
    average, guessed = float(stream.average_rate or 0), float(stream.guessed_rate or 0)
    return (max(guessed, average) if guessed <= 4 * average or not average else average) or 25.0


def read_packets(container: "InputContainer", stream: av.VideoStream) -> Iterator["Packet"]:
    """Yield the stream's packets. The first one after a read error is marked corrupt."""
    for other in container.streams:
        if other is not stream:
            other.discard = av.stream.Discard.all
    failures = 0
    while failures < _MOST_READ_ERRORS:
        try:
            for packet in container.demux(stream):
                if packet.size:
                    packet.is_corrupt = packet.is_corrupt or bool(failures)
                    failures = 0
                    yield packet
            return
        except (av.FFmpegError, OSError):
            failures += 1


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
        self._codec = stream.codec_context
        # Not slice threads, the default: with them the H.264 decoder does not report damage.
        self._codec.thread_type, self._codec.thread_count = "FRAME", threads  # type: ignore[assignment]
        self._tick = float(stream.time_base or 0)
        self._step = max(round(1 / frame_rate(stream) / self._tick), 1)
        self._is_wanted = is_wanted
        # AVI stores only the order of decoding, so the earliest time not yet used goes to each picture that comes out.
        self._unused: list[int] | None = [] if stream.container.format.name == "avi" else None
        self._in_flight: deque[Packet] = deque(maxlen=threads)
        self._passed: list[int] = []  # a heap of the times of frames that were not wanted
        self._keyframes: deque[int] = deque(maxlen=64)
        self._whole_keyframes = 0.0
        self._faults: list[tuple[int, int]] = []  # a heap: the first time that each can spoil, and its own
        self._damaged_at: int | None = None

    def moments(self, packets: Iterable["Packet"]) -> Iterator[Moment | Break]:
        """Decode `packets` to their end."""
        held: list[Packet] = []  # not wanted, but a wanted frame may yet be built on them
        for packet, following in pairwise(chain(self._on_one_clock(packets), [None])):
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

    def _on_one_clock(self, packets: Iterable["Packet"]) -> Iterator["Packet | Break"]:
        """Give every packet both timestamps, and keep them rising where the file's clock starts again."""
        last, shift, leap = None, 0, max(1 / self._tick, 4 * self._step)
        for packet, following in pairwise(chain(packets, [None])):
            assert packet is not None
            expected = 0 if last is None else last + self._step
            own = next((stamp for stamp in (packet.dts, packet.pts) if stamp is not None), None)
            dts = expected if own is None else own + shift
            delay = 0 if own is None or packet.pts is None else packet.pts - own
            if last is not None and abs(dts - last) > leap:
                if following is not None and following.dts is not None and abs(following.dts + shift - last) <= leap:
                    dts, delay, packet.is_corrupt = expected, 0, True  # one stray timestamp
                elif dts < last:
                    shift, dts = shift + expected - dts, expected
                    yield Break.NEW_CLOCK
            packet.dts, packet.pts, last = dts, dts + delay, dts
            yield packet

    def _stands_alone(self, packet: "Packet", following: "Packet") -> bool:
        """Whether no frame from here on needs an earlier packet. In an open group, the next one is shown first."""
        return packet.is_keyframe and _pts(following) > _pts(packet) and self._whole_keyframes >= 2

    def _restart(self, held: list["Packet"]) -> Iterator[Moment | Break]:
        """Pass over the held packets, and empty the decoder."""
        for packet in held:
            heapq.heappush(self._passed, _pts(packet))
            if packet.is_corrupt:
                self._note_fault(packet)
        held.clear()
        if self._in_flight:
            yield from self._receive(None)
            self._codec.flush_buffers()
            self._in_flight.clear()
        yield from self._passed_before(math.inf)

    def _decode(self, packet: "Packet", *, is_wanted: bool) -> Iterator[Moment | Break]:
        self._codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        self._in_flight.append(packet)
        if not is_wanted:
            heapq.heappush(self._passed, _pts(packet))
        if self._unused is not None:
            heapq.heappush(self._unused, packet.dts or 0)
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
            if self._unused:
                heapq.heappop(self._unused)
            return
        for picture in pictures:
            pts = heapq.heappop(self._unused) if self._unused else picture.pts
            if pts is None:
                continue
            if picture.key_frame:
                self._whole_keyframes += 1
            elif pts in self._keyframes and self._unused is None:  # it only begins a gradual refresh
                self._whole_keyframes = -math.inf
            if picture.is_corrupt:
                heapq.heappush(self._faults, (pts, pts))
            is_unwanted = pts in self._passed and self._damaged_at is None
            yield from self._passed_before(pts)
            moment = self._judge(pts, picture)
            yield moment._replace(decoded=None) if is_unwanted and isinstance(moment, Moment) else moment

    def _note_fault(self, packet: "Packet") -> None:
        heapq.heappush(self._faults, (packet.dts or 0, _pts(packet)))

    def _passed_before(self, pts: float) -> Iterator[Moment | Break]:
        while self._passed and self._passed[0] <= pts:
            if (passed := heapq.heappop(self._passed)) < pts:
                yield self._judge(passed, None)

    def _judge(self, pts: int, picture: av.VideoFrame | None) -> Moment | Break:
        while self._faults and self._faults[0][0] <= pts:
            fault = heapq.heappop(self._faults)[1]
            self._damaged_at = fault if self._damaged_at is None else max(fault, self._damaged_at)
        if self._damaged_at is not None:
            if picture is None or pts <= self._damaged_at or not (picture.key_frame or pts in self._keyframes):
                return Break.DAMAGE
            self._damaged_at = None
        return Moment(pts * self._tick, picture)


def _pts(packet: "Packet") -> int:
    return packet.pts or 0
