"""All the farm's cameras, and the workers that they share."""

import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from lightning_uwdet.monitoring.analyst import Analyst
from lightning_uwdet.monitoring.crew import Crew
from lightning_uwdet.monitoring.feed import Feed
from lightning_uwdet.monitoring.ledger import Ledger
from lightning_uwdet.monitoring.recording import ClipRecorder, RawRecorder
from lightning_uwdet.monitoring.settings import Camera, Recording
from lightning_uwdet.monitoring.sources import Source
from lightning_uwdet.monitoring.video_store import VideoStore
from lightning_uwdet.runtime.detector import Detector


@dataclass(frozen=True)
class _Station:
    cage: str
    ledger: Ledger
    feed: Feed
    analyst: Analyst
    raw: RawRecorder | None
    clips: ClipRecorder | None


class Cameras:
    """Cameras are served in the order in which their frames fall due, so under overload all slow down alike.

    Args:
        detector: One that several threads may call at once.
        threshold: The score from which a box counts.
        recording: What video to keep.
        store: Where, if any.
    """

    def __init__(self, detector: Detector, threshold: float, recording: Recording, store: VideoStore | None) -> None:
        self._detector = detector
        self._threshold = threshold
        self._recording = recording
        self._store = store
        self._stations: list[_Station] = []
        self._due = queue.SimpleQueue[int]()

    @property
    def analysts(self) -> Sequence[Analyst]:
        """Each camera's, with its totals."""
        return [station.analyst for station in self._stations]

    def add(self, cage: str, camera: Camera, rate: float, frozen_seconds: float) -> Ledger:
        """Check a camera's settings, and return the ledger that it will fill."""
        name, classes, store = camera.name, self._detector.class_names, self._store
        label = f"camera {cage}/{name}"
        ledger = Ledger(name, classes, self._threshold, rate, frozen_seconds)
        raw = RawRecorder(store, cage, name) if store and self._recording.raw else None
        clips = ClipRecorder(store, cage, name, classes, self._threshold) if store and self._recording.boxes else None
        feed = Feed(label, Source(camera, label), ledger, partial(self._due.put, len(self._stations)), raw)
        self._stations.append(_Station(cage, ledger, feed, Analyst(feed, self._detector, ledger, clips), raw, clips))
        return ledger

    def start(self, crew: Crew) -> None:
        """Start a thread for each camera, and the workers."""
        for station in self._stations:
            crew.start("camera", partial(station.feed.run, crew.stop))
        for _ in range(self._detector.lanes):
            crew.start("worker", partial(self._work, crew.stop))

    def direct(self, watched: frozenset[str], upcoming: frozenset[str]) -> None:
        """Analyse the `watched` cages, and have the `upcoming` ones connected too."""
        for station in self._stations:
            station.feed.is_watched = station.cage in watched
            station.feed.is_wanted = station.cage in watched | upcoming
            if station.clips and not station.feed.is_wanted:
                station.clips.end_segment()

    def note_stall(self, since: float) -> None:
        """Record that the monitor itself stood still, so that no camera gets the blame."""
        for station in self._stations:
            station.ledger.note("overloaded", since)

    def finish_recordings(self) -> None:
        """Close every video file."""
        for station in self._stations:
            for recorder in filter(None, (station.raw, station.clips)):
                recorder.close()

    def _work(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(queue.Empty):
                self._stations[self._due.get(timeout=0.1)].analyst()
