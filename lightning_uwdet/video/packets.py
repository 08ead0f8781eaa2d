"""A container's video stream, and its packets with sound timestamps."""

import time
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_uwdet.core.extras import needs_extra

with needs_extra("video"):
    import av

if TYPE_CHECKING:
    from av.container import InputContainer

    Packet = av.Packet[Any]

_FILE_OPTIONS = {
    # FFmpeg goes by content, not suffix, and its playlist formats would open other files and the network.
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,mxf,dv,ogg",
    "protocol_whitelist": "file",
    "fflags": "+sortdts",  # reads an AVI by its index; otherwise every frame lost to damage shifts all later times
}
_FASTEST_USUAL_RATE = 120
_BLANK_SECTOR = bytes(512)
_MOST_READ_ERRORS = 100
_MOST_BYTES_BETWEEN_BLOCKS = 128


class Break(Enum):
    """What parts the video before it from the video after."""

    DAMAGE = "damage"
    NEW_CLOCK = "new clock"


def open_file(path: str | Path) -> "InputContainer":
    """Open a local video, and nothing that it names."""
    return av.open(f"file:{path}", container_options=_FILE_OPTIONS, metadata_errors="replace")


def video_stream(container: "InputContainer") -> av.VideoStream | None:
    """Return the largest moving picture: not cover art, and not a camera's preview track."""
    stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
    moving = [stream for stream in container.streams.video if stream.codec_context and not stream.disposition & stills]
    return max(moving, key=lambda stream: stream.width * stream.height, default=None)


def frame_rate(stream: av.VideoStream) -> float:
    """Return frames a second. For variable-rate video, that is a rate at which each frame has a number of its own."""
    average, guessed = float(stream.average_rate or 0), float(stream.guessed_rate or 0)
    return max(guessed if guessed <= max(2 * average, _FASTEST_USUAL_RATE) else 0, average) or 25.0


def longest_step(stream: av.VideoStream) -> float:
    """Return the seconds between two frames beyond which video is missing, and not merely slow."""
    return max(1.001, 4 / float(stream.average_rate or frame_rate(stream)))


def has_decoding_times_only(stream: av.VideoStream) -> bool:
    """Return whether the container leaves out when each frame is shown."""
    return stream.container.format.name == "avi"


def time_by_arrival(packet: "Packet") -> None:
    """Stamp a live packet whose format has no times. For Motion JPEG, FFmpeg would make up 25 frames a second."""
    if packet.time_base and av.format.Flags.no_timestamps in av.format.Flags(packet.stream.container.format.flags):
        packet.pts = packet.dts = round(time.monotonic() / packet.time_base)


def read_packets(container: "InputContainer", stream: av.VideoStream) -> Iterator["Packet"]:
    """Yield the stream's packets. The last one before a loss is marked corrupt."""
    is_hevc = stream.codec_context.name == "hevc"
    for packet, following in pairwise(chain(_packets_and_losses(container, stream), [None])):
        if isinstance(packet, av.Packet):
            # A failing card leaves blank sectors. HEVC never holds such a run, yet its decoder makes pictures of it.
            has_blank = is_hevc and _BLANK_SECTOR in bytes(packet).rstrip(b"\0")
            packet.is_corrupt = packet.is_corrupt or has_blank or following is Break.DAMAGE
            yield packet


def on_one_clock(packets: Iterable["Packet"], stream: av.VideoStream) -> Iterator["Packet | Break"]:
    """Give every packet both timestamps, and keep them rising where the stream's clock starts again."""
    tick, has_delays = float(stream.time_base or 0), not has_decoding_times_only(stream)
    step, leap = max(round(1 / frame_rate(stream) / tick), 1), longest_step(stream) / tick
    last, shift = None, 0
    for packet, following in pairwise(chain(packets, [None])):
        assert packet is not None
        expected = 0 if last is None else last + step
        own = packet.pts if packet.dts is None else packet.dts
        dts = expected if own is None else own + shift
        delay = packet.pts - own if has_delays and own is not None and packet.pts is not None else 0
        if last is not None and abs(dts - last) > leap:
            if following is not None and following.dts is not None and abs(following.dts + shift - last) <= leap:
                dts, delay, packet.is_corrupt = expected, 0, True  # one stray timestamp
            elif dts < last:
                shift, dts = shift + expected - dts, expected
                yield Break.NEW_CLOCK
        packet.dts, packet.pts, last = dts, dts + delay, dts
        yield packet


def _packets_and_losses(container: "InputContainer", stream: av.VideoStream) -> Iterator["Packet | Break"]:
    # FFmpeg steps over damage in Matroska without a sign. Only the bytes that belong to no track's packet show it.
    counts_bytes = container.format.name.startswith("matroska")
    for other in container.streams:
        if other is not stream and not counts_bytes:
            other.discard = av.stream.Discard.all
    failures, position = 0, None
    while failures < _MOST_READ_ERRORS:
        try:
            for packet in container.demux() if counts_bytes else container.demux(stream):
                if counts_bytes and packet.size and packet.pos:
                    if position and packet.pos > position + _MOST_BYTES_BETWEEN_BLOCKS:
                        yield Break.DAMAGE
                    has_additions = next(packet.iter_sidedata(), None) is not None
                    position = None if has_additions else max(position or 0, packet.pos) + packet.size
                if packet.size and packet.stream is stream:
                    failures = 0
                    yield packet
            return
        except (av.FFmpegError, OSError):
            failures += 1
            yield Break.DAMAGE
