"""The frames of a deployment, with their true times."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.tables import clock_time
from lightning_uwdet.video.chapters import Chapter, UnreadableVideoError, read_header
from lightning_uwdet.video.deployments import Deployment
from lightning_uwdet.video.frame_stream import FrameStream, Timeline
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.sampling import TOLERANCE
from lightning_uwdet.video.spans import Span
from lightning_uwdet.video.times import Gap, Window

__all__ = ["FrameStream", "Gap", "frame_at", "read_frames", "read_window"]

# Cameras set each file's timecode afresh, so those of unbroken chapters disagree a little.
_SHORTEST_PAUSE = 2.0


def read_frames(
    deployment: Deployment, *, start: float | str = 0, duration: float | str | None = None, rate: float | None = None
) -> FrameStream:
    """Read a deployment. Damaged or missing video gives gaps, not an exception.

    Args:
        deployment: The files.
        start: Where to begin: seconds, or a time such as `1:30`.
        duration: How much to read. By default, to the end.
        rate: Frames a second to sample: the first of each `1 / rate` seconds. By default, every frame.
    """
    return read_window(deployment, Window.parse(start, duration, rate))


def read_window(deployment: Deployment, window: Window) -> FrameStream:
    """Like `read_frames`, for settings that have been checked."""
    parts: list[Chapter | str] = []
    for index, path in enumerate(deployment.files):
        parts += [f"{name} is absent" for following, name in deployment.absent if following == index]
        try:
            parts.append(read_header(path))
        except UnreadableVideoError as error:
            parts.append(str(error))
    promises = [part.promise for part in parts if isinstance(part, Chapter)]
    own_rate = max((promise.rate for promise in promises), default=window.rate or 1.0)
    length = sum(promise.length or math.inf for promise in promises)
    return FrameStream(partial(_end_to_end, parts, window.start), window, own_rate, length)


def frame_at(deployment: Deployment, time: float) -> Frame:
    """Return the frame whose `time` this is, or else the next one."""
    frames = read_frames(deployment, start=max(time, 0))
    frame = next(iter(frames), None)
    missing = [gap for gap in frames.gaps if gap.start <= time + TOLERANCE and (frame is None or gap.end is not None)]
    if frame is None or missing:
        cause = f": {missing[0].cause}" if missing else ""
        raise UwdetError(f"{deployment.name} has no frame at {clock_time(time)}{cause}.")
    return frame


def _end_to_end(parts: Sequence[Chapter | str], start: float, is_wanted: Callable[[float], bool]) -> Timeline:
    """Read chapters in turn. Text stands for a missing one, after which only the camera's clock gives the time."""
    end = 0.0
    zero: float | None = None  # what that clock read at the deployment's start
    lost: list[str] = []  # why an unknown time has passed since `end`
    for part in parts:
        if isinstance(part, str):
            lost.append(part)
            continue
        promise = part.promise
        pause = -math.inf if zero is None or part.clock is None else part.clock - zero - end
        if pause > (0 if lost else _SHORTEST_PAUSE):
            yield Gap(end, end + pause, "; ".join(lost) or f"nothing was recorded before {promise.name}")
            end += pause
        elif lost:
            yield Gap(end, None, "; ".join(lost))
        zero, lost = None if part.clock is None else part.clock - end, []
        if promise.length is not None and end + promise.length <= start:
            end, lost = end + promise.length, [f"{promise.name} is cut short"] * promise.is_unfinished
            yield Span(end, end, None)
            continue
        try:
            for item in part.read(end, start, is_wanted):
                if isinstance(item, Gap) and item.end is None:
                    lost.append(item.cause)
                    continue
                if lost:
                    yield Gap(end, None, "; ".join(lost))
                    zero, lost = None, []
                end = item.end or end
                yield item
        except UnreadableVideoError as error:  # the file has gone since its header was read
            lost.append(str(error))
    if lost:
        yield Gap(end, None, "; ".join(lost))
