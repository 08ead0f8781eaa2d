"""One video file: what its header promises, and which of that can be read."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.video.packets import (
    frame_rate,
    has_decoding_times_only,
    longest_step,
    open_file,
    read_packets,
    video_stream,
)
from lightning_uwdet.video.spans import FEW_FRAMES, Promise, Span, read_spans
from lightning_uwdet.video.times import Gap, to_seconds

with needs_extra("video"):
    import av

if TYPE_CHECKING:
    from av.container import InputContainer

    from lightning_uwdet.video.packets import Packet

_TRANSPORT_PACKET_SIZES = (188, 192, 204)


class UnreadableVideoError(UwdetError):
    """A file of which no frame can be read."""


@dataclass(frozen=True)
class Chapter:
    """A video file.

    Attributes:
        path: The file.
        promise: What its header says.
        clock: The first frame's time by a clock that runs on from file to file, if there is one.
    """

    path: Path
    promise: Promise
    clock: float | None

    def read(self, offset: float, start: float, is_wanted: Callable[[float], bool]) -> Iterator[Span | Gap]:
        """Return `read_spans` of the file. What lies before `start` is not read, and may be given as a gap."""
        with self._packets_from(start - offset) as (stream, packets):
            yield from read_spans(stream, packets, self.promise, offset, is_wanted)

    @contextmanager
    def _packets_from(self, seconds: float) -> Iterator[tuple[av.VideoStream, Iterator["Packet"]]]:
        """Start at a keyframe no later than `seconds` into the file. Without an index, a seek may land after it."""
        target, margin = self.promise.origin + seconds, 0.0
        has_stepped_back = False
        while self.promise.length is not None and target - margin > self.promise.origin:
            with _open(self.path) as (container, stream):
                tick = float(stream.time_base or 0)
                try:
                    container.seek(math.floor((target - margin) / tick), stream=stream)
                except av.FFmpegError:
                    break
                packets = dropwhile(lambda packet: not packet.is_keyframe, read_packets(container, stream))
                first = next(packets, None)
                if first is not None and first.pts is not None and first.pts * tick <= target:
                    if has_stepped_back or _is_sure_start(stream, first):
                        yield stream, chain([first], packets)
                        return
                    target, has_stepped_back = (first.pts - 1) * tick, True
            margin = max(1.0, 3 * margin)
        with _open(self.path) as (container, stream):
            yield stream, read_packets(container, stream)


def read_header(path: Path) -> Chapter:
    """Describe a file, or raise `UnreadableVideoError`."""
    try:
        status = path.stat()
    except OSError as error:
        raise UnreadableVideoError(f"{path.name} cannot be read: {error.strerror}") from error
    return _read_header(path.absolute(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _read_header(path: Path, size: int, _modified: int) -> Chapter:
    with _open(path) as (container, stream):
        kind, rate, tick = container.format.name.partition(",")[0], frame_rate(stream), float(stream.time_base or 0)
        origin, clock = (stream.start_time or 0) * tick, _timecode(container, stream, rate)
        length, slack, is_unfinished = (stream.duration or 0) * tick, FEW_FRAMES / rate, False
        if kind == "mov":
            index = stream.index_entries
            if len(index) and index[len(index) - 1].pos + index[len(index) - 1].size <= size:
                slack = longest_step(stream)
            else:
                is_unfinished = stream.frames < len(index)  # a fragmented file's header counts no later fragments
        elif kind == "avi":
            origin, length, is_unfinished = 0.0, stream.frames * tick, not stream.frames
        elif kind == "mpegts":
            clock, is_unfinished = origin, all(size % packet for packet in _TRANSPORT_PACKET_SIZES)
        elif kind == "matroska" and re.fullmatch(r"\d\d:[0-5]\d:[0-5]\d\.\d+", stream.metadata.get("DURATION", "")):
            length = to_seconds("DURATION", stream.metadata["DURATION"]) - origin
        elif not length or kind == "asf":  # the file's length, which the sound may set
            length, slack = (container.duration or 0) / av.time_base - origin, longest_step(stream)
            is_unfinished = not container.duration
        if kind == "mpeg" or (kind == "mpegts" and not _has_one_clock(container, stream, size)):
            length = 0  # only counting from the start gives true times
    return Chapter(path, Promise(path.name, rate, origin, length if length > 0 else None, slack, is_unfinished), clock)


@contextmanager
def _open(path: Path) -> Iterator[tuple["InputContainer", av.VideoStream]]:
    try:
        container = open_file(path)
    except av.FFmpegError as error:
        is_refused = isinstance(error, OSError) and not isinstance(error, av.ArgumentError)
        cause = error.strerror if is_refused else "it is not a video, or was cut short before its index was written"
        raise UnreadableVideoError(f"{path.name} cannot be read: {cause}") from error
    with container:
        stream = video_stream(container)
        if stream is None:
            raise UnreadableVideoError(f"{path.name} holds no video that can be decoded")
        yield container, stream


def _is_sure_start(stream: av.VideoStream, keyframe: "Packet") -> bool:
    """Only by the next keyframe are an AVI's times sure, or the picture whole that H.264 refreshes bit by bit."""
    if has_decoding_times_only(stream):
        return False
    if stream.codec_context.name != "h264":
        return True
    codec = av.CodecContext.create("h264", "r")
    codec.extradata = stream.codec_context.extradata
    try:
        return any(picture.key_frame for picture in codec.decode(keyframe) + codec.decode(None))
    except av.FFmpegError:
        return False


def _timecode(container: "InputContainer", stream: av.VideoStream, rate: float) -> float | None:
    text = stream.metadata.get("timecode") or container.metadata.get("timecode", "")
    match = re.fullmatch(r"(\d+):(\d+):(\d+)([:;.])(\d+)", text)
    if match is None:
        return None
    seconds = 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])
    # At 29.97 frames a second a timecode runs slow, unless it drops frame numbers, which a semicolon shows.
    return seconds * (max(round(rate), 1) / rate if match[4] == ":" else 1) + int(match[5]) / rate


def _has_one_clock(container: "InputContainer", stream: av.VideoStream, size: int) -> bool:
    """Look for recordings that were appended to each other, in which a time names no one place."""
    stamps = []
    for sixteenth in range(16):
        container.seek(size * sixteenth // 16, unsupported_byte_offset=True)
        packet = next(read_packets(container, stream), None)
        if packet is not None and packet.dts is not None:
            stamps.append(packet.dts)
    return stamps == sorted(stamps)
