"""What a worker does for a camera whose frame is due."""

import time

import av
import cv2

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.monitoring.feed import Feed
from lightning_uwdet.monitoring.ledger import Ledger, Sample
from lightning_uwdet.monitoring.recording import ClipRecorder
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.video.frames import Frame

_CELL_PIXELS = 8
_CODING_NOISE = 6  # grey levels by which a cell of a frozen picture varies when the camera encodes it again


class Analyst:
    """Decodes one camera's newest frame, detects in it, and enters it in the ledger.

    Attributes:
        frames: How many have been analysed.
        decoding_seconds: The processor time that went into decoding.
    """

    def __init__(self, feed: Feed, detector: Detector, ledger: Ledger, clips: ClipRecorder | None) -> None:
        self._feed = feed
        self._detector = detector
        self._ledger = ledger
        self._clips = clips
        self._still: Array | None = None
        self._still_since = 0.0
        self.frames = 0
        self.decoding_seconds = 0.0

    def __call__(self) -> None:
        """Do the work that the feed asked for."""
        before = time.thread_time()
        frame = self._feed.take()
        self.decoding_seconds += time.thread_time() - before
        if frame is not None:
            try:
                self._analyse(frame)
            except av.FFmpegError:  # pixels that cannot be converted must not stop the other cameras
                self._ledger.note("damaged")
        self._feed.release()

    def _analyse(self, frame: Frame) -> None:
        picture = _Remembered(frame)
        found = self._detector(picture)
        grey = cv2.cvtColor(picture.shown, cv2.COLOR_RGB2GRAY)
        cells = cv2.resize(grey, [-(-side // _CELL_PIXELS) for side in grey.shape[::-1]], interpolation=cv2.INTER_AREA)
        still = self._still
        if still is None or still.shape != cells.shape or cv2.absdiff(still, cells).max() > _CODING_NOISE:
            self._still, self._still_since = cells, frame.time
        self._ledger.add(Sample(frame.time, self._still_since, time.monotonic() - frame.time, found))
        self.frames += 1
        if self._clips:
            self._clips.write(frame, found)


class _Remembered:
    """A frame that keeps the pixels which the detector asked for, to save converting it twice."""

    shown: Image

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self.size = frame.size

    def pixels(self, size: tuple[int, int] | None = None) -> Image:
        self.shown = self._frame.pixels(size)
        return self.shown
