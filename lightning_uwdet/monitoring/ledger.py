"""One camera's account of each window: what was counted, and when nothing could be, and why."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.monitoring.records import CameraRecord, Cause, Count, Gap
from lightning_uwdet.monitoring.schedule import Window
from lightning_uwdet.survey.live import LiveCounter
from lightning_uwdet.survey.tracking import CONFIRMATION_SECONDS

_IN_FLIGHT_SECONDS = 1.0


class Sample(NamedTuple):
    """An analysed frame. Times are `time.monotonic`'s.

    Attributes:
        time: When it arrived.
        still_since: When the first frame with this same picture did.
        lag: The seconds from its arrival to its detections.
        detections: What is in it.
    """

    time: float
    still_since: float
    lag: float
    detections: Detections


class Ledger:
    """Any thread may `add` and `note`; one thread does the rest, window by window.

    Time counts as observed only between two counted frames that are close together, so all else is a gap whether or
    not anything reported a trouble. Troubles only give a gap its cause.

    Args:
        camera: Its name.
        class_names: The model's.
        threshold: The score from which a box counts.
        rate: The frames a second.
        frozen_seconds: A picture that stays the same for this long is not counted.
    """

    def __init__(
        self, camera: str, class_names: Sequence[str], threshold: float, rate: float, frozen_seconds: float
    ) -> None:
        self.camera = camera
        self.interval = 1 / rate
        self._class_names = class_names
        self._frozen_seconds = frozen_seconds
        self._bridge = max(2.5 / rate, 0.5)  # one missed frame, or a network's jitter, is no gap
        self._counter = LiveCounter(len(class_names), threshold, rate=rate)
        self._lock = threading.Lock()
        self._samples: deque[Sample] = deque()
        self._troubles: list[tuple[float, Cause]] = []
        self._last_counted = self._turn_start = self._unbroken_since = -math.inf
        self._could_confirm = False
        self._gaps: list[Gap] = []
        self._lag = 0.0

    def add(self, sample: Sample) -> None:
        """Take the next analysed frame."""
        with self._lock:
            self._samples.append(sample)

    def note(self, cause: Cause, since: float | None = None) -> None:
        """Record why frames will be missing, from now or from an earlier time."""
        trouble = time.monotonic() if since is None else since, cause
        with self._lock:
            if self._troubles[-1:] != [trouble]:
                self._troubles.append(trouble)

    def advance(self, window: Window, now: float) -> bool:
        """Count the window's frames as far as they are settled, and return whether no more can come."""
        while self._samples and self._samples[0].time < window.end:
            is_frozen = self._is_frozen(now)
            if is_frozen is None:
                return False
            with self._lock:
                sample = self._samples.popleft()
            if is_frozen:
                self.note("frozen", sample.time)
            elif sample.time >= max(window.start, self._last_counted) and self._has_neighbour(sample, window):
                self._count(sample, window)
        return bool(self._samples) or now > window.end + self._bridge + _IN_FLIGHT_SECONDS

    def close(self, window: Window, *, ends_turn: bool) -> CameraRecord:
        """Return the account of a window that has been advanced to its end."""
        following = window.end if ends_turn else self._samples[0].time if self._samples else math.inf
        if following - self._last_counted > self._bridge:
            self._add_gap(window, window.end)
        counted = self._counter.close_window()
        start, end = window.label(window.start), window.label(window.end)
        coverage = 1 - sum((gap.end - gap.start) / (end - start) for gap in self._gaps)
        if self._could_confirm and coverage > 1e-9:
            figures = [(count.max_n or 0, count.mean_count or 0.0) for count in counted.counts]
            counts = with_shares(dict(zip(self._class_names, figures, strict=True)))
            share = min(round(coverage, 4), 0.9999) if self._gaps else 1.0
            record = CameraRecord(self.camera, share, counted.frames, round(self._lag, 3), counts, self._gaps)
        else:
            record = unobserved(self.camera, Gap(start, end, self._cause(window.start, window.end)))
        self._gaps, self._lag, self._could_confirm = [], 0.0, False
        self._forget_troubles(window.end)
        return record

    def skip(self, window: Window) -> CameraRecord:
        """Return the account of a window in which it was not the cage's turn."""
        self._turn_start = window.end
        self._forget_troubles(window.end)
        return unobserved(self.camera, Gap(window.label(window.start), window.label(window.end), "off_turn"))

    def _is_frozen(self, now: float) -> bool | None:
        """Judge the oldest frame; None while later ones have yet to tell."""
        with self._lock:
            since, waiting = self._samples[0].still_since, len(self._samples)
            alike = list(takewhile(lambda sample: sample.still_since == since, self._samples))
        if alike[-1].time - since >= self._frozen_seconds:
            return True
        return False if waiting > len(alike) or now > alike[-1].time + self._bridge + _IN_FLIGHT_SECONDS else None

    def _has_neighbour(self, sample: Sample, window: Window) -> bool:
        """A frame on its own confirms no track, and would be counted as empty water."""
        following = self._samples[0].time if self._samples and self._samples[0].time < window.end else math.inf
        return min(sample.time - self._last_counted, following - sample.time) <= self._bridge

    def _count(self, sample: Sample, window: Window) -> None:
        if sample.time - max(self._last_counted, self._turn_start) > self._bridge:
            self._add_gap(window, sample.time)
        if sample.time - self._last_counted > self._bridge:
            self._unbroken_since = sample.time
        # A burst of frames, as a camera sends when it connects, is too brief to confirm a track, and is no zero.
        self._could_confirm |= sample.time - self._unbroken_since >= CONFIRMATION_SECONDS
        self._counter.update(sample.detections, sample.time)
        self._last_counted, self._lag = sample.time, max(self._lag, sample.lag)

    def _add_gap(self, window: Window, end: float) -> None:
        start = max(self._last_counted, window.start)
        if window.label(end) > window.label(start):
            self._gaps.append(Gap(window.label(start), window.label(end), self._cause(start, end)))

    def _cause(self, start: float, end: float) -> Cause:
        """Return the trouble that held for most of a gap. Until one is noted, the camera has just sent nothing."""
        with self._lock:
            noted = sorted(trouble for trouble in self._troubles if self._last_counted <= trouble[0] < end)
        steps: list[tuple[float, Cause]] = [(start, "silent"), *noted, (end, "silent")]
        seconds: dict[Cause, float] = defaultdict(float)
        for (since, cause), (until, _) in pairwise(steps):
            seconds[cause] += max(until, start) - max(since, start)
        return max(seconds, key=seconds.__getitem__)

    def _forget_troubles(self, before: float) -> None:
        with self._lock:
            troubles = sorted(self._troubles)
            self._troubles = troubles[max(sum(since < before for since, _ in troubles) - 1, 0) :]


def unobserved(camera: str, gap: Gap) -> CameraRecord:
    """Return a camera's account of a window that is all gap."""
    return CameraRecord(camera, 0.0, 0, None, None, [gap])


def with_shares(figures: dict[str, tuple[int, float]]) -> dict[str, Count]:
    """Complete each class's MaxN and mean with its share. Of nothing, there are no shares."""
    total = sum(mean for _, mean in figures.values())
    return {
        name: Count(max_n, round(mean, 4), round(mean / total, 4) if total else None)
        for name, (max_n, mean) in figures.items()
    }
