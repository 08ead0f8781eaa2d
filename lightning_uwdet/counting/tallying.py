"""One pass over a deployment's stored boxes, which gives every count of it."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.counting.sightings import Stretch
from lightning_uwdet.counting.store import Record, Rules
from lightning_uwdet.survey.crossings import Crossing, LineWatch
from lightning_uwdet.survey.tallies import Tally, individuals_per_frame
from lightning_uwdet.video.sampling import TOLERANCE

_TIMELINE_STEPS = 600


class Tallies:
    """All the counts of one deployment, built up stretch by stretch.

    Args:
        record: The deployment.
        rules: What to count.
        tracks: From `read_tracks`, with the classes that are to be used.

    Attributes:
        whole: The deployment's figures.
        windows: Those of each window that has frames, by its index.
        taxon_max_n: For each of the rules' distinct taxa. Classes of one taxon are summed within each frame.
        max_n_boxes: The boxes that make up MaxN, by class id.
        crossings: In the order in which they were completed.
        sightings: How many boxes each track has.
        best_scores: The highest score of each track.
        timeline: `(steps, classes)`: the most in one frame during each step, or -1 if it has no frame.
        step: The seconds of each of those steps.
    """

    def __init__(self, record: Record, rules: Rules, tracks: Array) -> None:
        self._record, self._rules, self._tracks = record, rules, tracks
        self._classes = len(rules.class_names)
        self._watches = [LineWatch(line) for line in rules.lines]
        self._in_taxon = np.array(
            [[rules.taxa.get(name) == taxon for name in rules.class_names] for taxon in rules.distinct_taxa], np.int64
        ).reshape(-1, self._classes)
        self.whole = Tally(self._classes)
        self.windows: dict[int, Tally] = {}
        self.taxon_max_n = np.zeros(len(self._in_taxon), np.int64)
        self.max_n_boxes: dict[int, Detections] = {}
        self.crossings: list[Crossing] = []
        self.sightings, self.best_scores = np.zeros(len(tracks), np.int64), np.zeros(len(tracks))
        self.step = max((record.end - record.start) / _TIMELINE_STEPS, 1 / record.rate)
        self.timeline = np.full((_TIMELINE_STEPS + 1, self._classes), -1)

    def add(self, stretch: Stretch) -> None:
        """Take in the next frames."""
        times, boxes = stretch.frames["time"], stretch.boxes
        assert boxes.track_ids is not None and boxes.scores is not None
        counts = individuals_per_frame(stretch.frame_rows, boxes.class_ids, len(times), self._classes)
        self.whole.add(times, counts)
        for class_id, count in enumerate(self.whole.counts()):
            if count.max_n_time is not None and count.max_n_time >= times[0]:
                in_frame = times[stretch.frame_rows] == count.max_n_time
                self.max_n_boxes[class_id] = boxes[in_frame & (boxes.class_ids == class_id)]
        self.taxon_max_n = np.maximum(self.taxon_max_n, (counts @ self._in_taxon.T).max(axis=0))
        windows = self._steps(times, self._rules.window)
        for window in np.unique(windows).tolist():
            tally = self.windows.setdefault(window, Tally(self._classes))
            tally.add(times[windows == window], counts[windows == window])
        np.maximum.at(self.timeline, np.minimum(self._steps(times, self.step), _TIMELINE_STEPS), counts)
        np.add.at(self.sightings, boxes.track_ids - 1, 1)
        np.maximum.at(self.best_scores, boxes.track_ids - 1, boxes.scores)
        for watch in self._watches:
            fractions = boxes.xyxy / np.tile(stretch.frames["size"][stretch.frame_rows], 2)
            found = map(watch.update, boxes.track_ids.tolist(), fractions.tolist(), times[stretch.frame_rows].tolist())
            self.crossings += filter(None, found)

    def class_of(self, crossing: Crossing) -> int:
        """Return the class id of the track that crossed."""
        return int(self._tracks["class_id"][crossing.track - 1])

    def crossing_counts(self, *, by_window: bool = False) -> Counter[tuple[int, int, str]]:
        """Count the crossings by window (or 0), class id and `LINE_DIRECTION`."""
        windows = self._steps(np.array([crossing.time for crossing in self.crossings]), self._rules.window) * by_window
        return Counter(
            (window, self.class_of(crossing), f"{crossing.line}_{crossing.direction}")
            for window, crossing in zip(windows.tolist(), self.crossings, strict=True)
        )

    def window_spans(self) -> Iterator[tuple[int, float, float]]:
        """Yield each window's index, start and end, up to the last that has a frame or lacks video."""
        start, length = self._record.start, self._rules.window
        gaps_end = max((gap.end or gap.start for gap in self._record.gaps), default=start)
        last = max([*self.windows, math.ceil((gaps_end - start - TOLERANCE) / length) - 1, 0])
        for index in range(last + 1):
            yield index, start + index * length, min(start + (index + 1) * length, max(self._record.end, gaps_end))

    def _steps(self, times: Array, seconds: float) -> Array:
        return ((times - self._record.start + TOLERANCE) // seconds).astype(np.int64).clip(0)
