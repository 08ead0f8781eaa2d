"""Sampled frames, with an account of every second that was analysed or is missing."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

from lightning_uwdet.formats.tables import clock_time
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.sampling import TOLERANCE, Sampler
from lightning_uwdet.video.spans import Span
from lightning_uwdet.video.times import Gap, Window

Timeline = Generator[Span | Gap, None, None]


class FrameStream:
    """The frames of a window of video. The account is complete once they are exhausted.

    Args:
        timeline: Reads the video from the window's start or earlier, given a function that says which times to decode.
        window: The part to analyse.
        own_rate: The video's frames a second.
        length: The video's seconds, or infinity if they are not known.

    Attributes:
        rate: The annotation rate, in which frames are numbered: the window's, unless the video's own is lower.
        expected_frames: About how many frames there will be, if that is known.
        analysed_seconds: The sum of the frames' `seconds`.
        gaps: What is missing from the window, in order.
    """

    def __init__(
        self, timeline: Callable[[Callable[[float], bool]], Timeline], window: Window, own_rate: float, length: float
    ) -> None:
        self._timeline, self._window, self._own_rate = timeline, window, own_rate
        self.rate = Sampler(window, own_rate).rate
        seconds = min(length, window.stop) - window.start
        self.expected_frames = max(round(seconds * self.rate), 0) if seconds < math.inf else None
        self.analysed_seconds = 0.0
        self.gaps: list[Gap] = []
        self._after_end: Gap | None = None

    @property
    def faults(self) -> list[Gap]:
        """The gaps, but for one that says only that the window is longer than the video."""
        return [gap for gap in self.gaps if gap is not self._after_end]

    def __iter__(self) -> Generator[Frame, None, None]:
        start, stop = self._window.start, self._window.stop
        sampler = Sampler(self._window, self._own_rate)
        self.analysed_seconds, self.gaps = 0.0, []
        sample, seconds, reached = None, 0.0, 0.0
        with closing(self._timeline(sampler.is_wanted)) as timeline:
            for item in timeline:
                if isinstance(item, Gap):
                    self._add_gap(item)
                else:
                    if item.frame and (number := sampler.take(item.start)) is not None:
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

    def _add_gap(self, gap: Gap) -> None:
        start = max(gap.start, self._window.start)
        if gap.end is None:  # even before the window, because it makes all later times uncertain
            self.gaps.append(replace(gap, start=start))
        elif (end := min(gap.end, self._window.stop)) > start + TOLERANCE:
            self.gaps.append(Gap(start, end, gap.cause))

    def _close_account(self, reached: float) -> None:
        """Say which gaps have shifted what follows them, and account for the time after the video's end."""
        last, stop = max(reached, self._window.start), self._window.stop
        known_stop = stop if stop < math.inf else None
        for index, gap in enumerate(self.gaps):
            if gap.end is None and gap.start < last - TOLERANCE:
                self.gaps[index] = replace(gap, cause=f"{gap.cause}, so later times are too early by an unknown amount")
        if self.gaps and self.gaps[-1].end is None and self.gaps[-1].start >= last - TOLERANCE:
            self.gaps[-1] = replace(self.gaps[-1], end=known_stop)
        elif last + 0.5 / self._own_rate < stop < math.inf or reached <= self._window.start:
            self._after_end = Gap(last, known_stop, f"the video ends at {clock_time(reached)}")
            self.gaps.append(self._after_end)
