"""The frames of a deployment, with their true times and an account of every second that is missing."""

import math
from collections.abc import Iterator
from dataclasses import replace

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.tables import clock_time
from lightning_uwdet.video.chapters import Chapter, Span, UnreadableVideoError, read_header
from lightning_uwdet.video.deployments import Deployment
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.sampling import TOLERANCE, Sampler
from lightning_uwdet.video.times import Gap, Window

__all__ = ["FrameStream", "Gap", "frame_at", "read_frames"]

# Cameras set each file's timecode afresh, so those of unbroken chapters disagree a little.
_SHORTEST_PAUSE = 2.0


class FrameStream:
    """The sampled frames of a deployment. `analysed_seconds` and `gaps` are complete once it is exhausted.

    Attributes:
        rate: The annotation rate, in which frames are numbered: the rate asked for, or the video's if that is lower.
        expected_frames: About how many frames there will be, if the headers tell.
        analysed_seconds: The sum of the frames' `seconds`.
        gaps: What is missing between `start` and the end, in order.
    """

    def __init__(self, deployment: Deployment, window: Window) -> None:
        self._window = window
        self._parts: list[Chapter | str] = []  # text says why a chapter is missing
        for index, path in enumerate(deployment.files):
            self._parts += [f"{name} is absent" for following, name in deployment.absent if following == index]
            try:
                self._parts.append(read_header(path))
            except UnreadableVideoError as error:
                self._parts.append(str(error))
        chapters = [part for part in self._parts if isinstance(part, Chapter)]
        self._own_rate = max((chapter.rate for chapter in chapters), default=window.rate or 25.0)
        self.rate = Sampler(window, self._own_rate).rate
        seconds = min(sum(chapter.length or math.inf for chapter in chapters), window.stop) - window.start
        self.expected_frames = max(round(seconds * self.rate), 0) if seconds < math.inf else None
        self.analysed_seconds = 0.0
        self.gaps: list[Gap] = []

    def __iter__(self) -> Iterator[Frame]:
        start, stop = self._window.start, self._window.stop
        sampler = Sampler(self._window, self._own_rate)
        self.analysed_seconds, self.gaps = 0.0, []
        sample, seconds, reached = None, 0.0, 0.0
        for item in self._timeline(sampler):
            if isinstance(item, Gap):
                self._add_gap(item)
            else:
                number = sampler.take(item.start) if item.frame else None
                if item.frame and number is not None:
                    if sample:
                        yield self._finished(sample, seconds)
                        seconds = 0.0
                    sample = replace(item.frame, number=number)
                seconds += max(min(item.end, stop) - max(item.start, start), 0)
            reached = max(reached, item.start if item.end is None else item.end)
            if reached >= stop - TOLERANCE:
                break
        if sample:
            yield self._finished(sample, seconds)
        elif seconds > TOLERANCE:
            self._add_gap(Gap(start, start + seconds, "no frame begins in so short a time"))
        self._close_account(reached)

    def _finished(self, sample: Frame, seconds: float) -> Frame:
        self.analysed_seconds += seconds
        return replace(sample, seconds=seconds)

    def _timeline(self, sampler: Sampler) -> Iterator[Span | Gap]:
        """Lay the chapters end to end. Where one is missing, only the camera's clock can place the next."""
        end, zero, lost = 0.0, None, []  # `zero` is what that clock read at the deployment's start
        for part in self._parts:
            if isinstance(part, str):
                lost.append(part)
                continue
            pause = -math.inf if zero is None or part.clock is None else part.clock - zero - end
            if pause > (0 if lost else _SHORTEST_PAUSE):
                yield Gap(end, end + pause, "; ".join(lost) or f"nothing was recorded before {part.path.name}")
                end += pause
            elif lost:
                yield Gap(end, None, "; ".join(lost))
            offset, zero, lost = end, None if part.clock is None else part.clock - end, []
            if part.length is not None and offset + part.length <= self._window.start:
                end, lost = offset + part.length, [f"{part.path.name} is cut short"] * part.is_unfinished
                continue
            try:
                for item in part.read(offset, self._window.start, sampler.is_wanted):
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

    def _add_gap(self, gap: Gap) -> None:
        start = max(gap.start, self._window.start)
        if gap.end is None:  # even before `start`, because it makes all later times uncertain
            self.gaps.append(replace(gap, start=start))
        elif (end := min(gap.end, self._window.stop)) > start + TOLERANCE:
            self.gaps.append(Gap(start, end, gap.cause))

    def _close_account(self, reached: float) -> None:
        """Account for the time after the video's end, and say which gaps have shifted what follows them."""
        start, stop = self._window.start, self._window.stop
        last = max(reached, start)
        if self.gaps and self.gaps[-1].end is None and self.gaps[-1].start >= last - TOLERANCE:
            self.gaps[-1] = replace(self.gaps[-1], end=stop if stop < math.inf else None)
        elif last + 0.5 / self._own_rate < stop < math.inf or reached <= start:
            self.gaps.append(Gap(last, stop if stop < math.inf else None, f"the video ends at {clock_time(reached)}"))
        for index, gap in enumerate(self.gaps):
            if gap.end is None and gap.start < last - TOLERANCE:
                self.gaps[index] = replace(gap, cause=f"{gap.cause}, so later times are too early by an unknown amount")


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
    return FrameStream(deployment, Window.parse(start, duration, rate))


def frame_at(deployment: Deployment, time: float) -> Frame:
    """Return the frame whose `time` this is, or else the next one."""
    frames = read_frames(deployment, start=max(time, 0))
    frame = next(iter(frames), None)
    missing = [gap for gap in frames.gaps if gap.start <= time + TOLERANCE and (frame is None or gap.end is not None)]
    if frame is None or missing:
        cause = f": {missing[0].cause}" if missing else ""
        raise UwdetError(f"{deployment.name} has no frame at {clock_time(time)}{cause}.")
    return frame
