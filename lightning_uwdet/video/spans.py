"""Accounting for every second of one file or stream: each is readable or in a gap."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lightning_uwdet.video.decoding import Decoder
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.packets import Break, longest_step
from lightning_uwdet.video.times import Gap

if TYPE_CHECKING:
    from av import VideoStream

    from lightning_uwdet.video.packets import Packet

FEW_FRAMES = 2.5
"""So many may be undecodable at either end of a whole file, where a camera parted it from its neighbours."""


class Span(NamedTuple):
    """The time from one readable frame to the next. `frame` is None if it was not wanted."""

    start: float
    end: float
    frame: Frame | None


@dataclass(frozen=True)
class Promise:
    """What a header says of its video.

    Attributes:
        name: For messages.
        rate: Frames a second.
        origin: The first frame's timestamp, in seconds.
        length: Seconds; None if only reading can tell.
        slack: How much sooner than `length` the frames of a whole file may end.
        is_unfinished: Whether the file shows that it was cut, but not how long it was.
    """

    name: str
    rate: float
    origin: float
    length: float | None = None
    slack: float = 0.0
    is_unfinished: bool = False


def read_spans(
    stream: "VideoStream",
    packets: Iterable["Packet"],
    promise: Promise,
    offset: float,
    is_wanted: Callable[[float], bool],
) -> Iterator[Span | Gap]:
    """Yield spans and gaps, end to end.

    Args:
        stream: The video stream.
        packets: Its packets.
        promise: What they should hold.
        offset: The time of the first frame in its deployment. All times given and asked about are the deployment's.
        is_wanted: See `Decoder`.
    """
    name, shift, aspect = promise.name, offset - promise.origin, stream.sample_aspect_ratio
    time, frame, step, is_first = offset, None, 1 / promise.rate, True
    breaks: set[Break] = set()
    longest = longest_step(stream)
    for moment in Decoder(stream, lambda own_time: is_wanted(own_time + shift)).moments(packets):
        if isinstance(moment, Break):
            breaks.add(moment)
            continue
        now = moment.time + shift
        if now < time + (-1e-6 if is_first else 1e-6):
            continue
        if is_first:
            end = time if now - time > (0.5 if breaks else FEW_FRAMES) * step else now
        elif Break.DAMAGE in breaks or now - time > longest:
            end = min(time + step, now)
        else:
            end, step = now, now - time
        yield Span(time, end, frame)
        if end < now:
            yield Gap(end, now, f"{name} is damaged" if is_first or breaks else f"{name} has no frames here")
        if Break.NEW_CLOCK in breaks:
            yield Gap(now, None, f"the clock of {name} starts again")
        frame = None if moment.decoded is None else Frame(moment.decoded, now, pixel_aspect=aspect)
        time, is_first = now, False
        breaks.clear()

    is_sound = not (is_first or breaks)
    end = time if is_first else time + step
    promised = end if promise.length is None else offset + promise.length
    if time < promised <= end + promise.slack * is_sound:
        end = promised
    yield Span(time, end, frame)
    if end < promised:
        yield Gap(end, promised, f"{name} is cut short or damaged")
    if promise.is_unfinished or (promise.length is None and not is_sound):
        yield Gap(max(end, promised), None, f"{name} is cut short")
