"""Taking images and video through the detector, while other threads decode, draw and encode."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import write_image
from lightning_uwdet.core.parallel import ordered_map, usable_cores
from lightning_uwdet.core.pictures import ImageFile
from lightning_uwdet.prediction.outputs import Outputs
from lightning_uwdet.prediction.records import Prediction, VideoResult
from lightning_uwdet.runtime.detector import AnyPicture, Detector
from lightning_uwdet.runtime.draw import draw_on_image
from lightning_uwdet.runtime.tiling import Tiling
from lightning_uwdet.video.times import Gap

if TYPE_CHECKING:
    from lightning_uwdet.video.frame_stream import FrameStream

logger = logging.getLogger(__name__)

_MOST_DRAWING_THREADS = 4


@dataclass(frozen=True)
class Job:
    """One call of `predict`. It fills `result` and `outputs`, and takes no new picture once `stop` is set."""

    detector: Detector
    tiling: Tiling | None
    draw: bool
    result: Prediction
    outputs: Outputs
    stop: threading.Event

    def analyse_images(self, images: dict[str, Path]) -> None:
        """Analyse image files, given by name."""
        names = {path: name for name, path in images.items()}

        def note_failure(file: ImageFile, error: Exception) -> None:
            logger.warning("skipped: %s", error)
            self.result.failed[names[file.path]] = str(error)

        def draw(detected: tuple[ImageFile, Detections]) -> tuple[ImageFile, Detections]:
            file, found = detected
            image = file.pixels()
            draw_on_image(image, found, self.detector.class_names, self.tiling.size if self.tiling else None)
            write_image(self.outputs.path(f"pictures/{names[file.path]}"), image)
            return detected

        stream = self._detect(map(ImageFile if self.tiling else self.detector.open, names), note_failure)
        if self.draw:
            stream = ordered_map(draw, stream, min(-(-usable_cores() // 2), _MOST_DRAWING_THREADS))
        for file, found in tqdm(stream, total=len(names), unit="image", disable=None):
            self.result.found[names[file.path]] = found
            self.outputs.add_image(names[file.path], file.size, found)

    def analyse_video(self, name: str, files: list[str], frames: "FrameStream", *, is_live: bool = False) -> None:
        """Analyse a deployment, or a stream, for which being stopped is the usual end."""
        from lightning_uwdet.video.writing import VideoWriter

        video = self.result.videos[name] = VideoResult(files, frames.rate)
        reached = 0.0
        with ExitStack() as stack:
            add_frame = stack.enter_context(self.outputs.video(name, frames.rate))
            writer = stack.enter_context(VideoWriter(self.outputs.path(f"videos/{name}.mp4"))) if self.draw else None
            stream = self._detect(stack.enter_context(closing(iter(frames))))
            for frame, found in tqdm(stream, name, frames.expected_frames, unit="frame", disable=None):
                add_frame(frame, found)
                if writer:
                    writer.write_drawn(frame, found, self.detector.class_names)
                video.frames += 1
                video.detections += len(found)
                video.analysed_seconds += frame.seconds
                reached = frame.time + frame.seconds
        stopped = [Gap(reached, None, "stopped by Ctrl-C")] * (self.stop.is_set() and not is_live)
        video.gaps = frames.gaps + stopped
        for gap in video.gaps:
            logger.warning("%s: not analysed from %s", name, gap)
        if faults := frames.faults + stopped if video.frames else video.gaps:
            self.result.failed[name] = "; ".join(dict.fromkeys(gap.cause for gap in faults))

    def _detect(
        self, pictures: Iterable[AnyPicture], on_error: Callable[[AnyPicture, Exception], None] | None = None
    ) -> Iterator[tuple[AnyPicture, Detections]]:
        pictures = takewhile(lambda _: not self.stop.is_set(), pictures)
        if self.tiling:
            return self.tiling.stream(self.detector, pictures, on_error=on_error)
        return self.detector.stream(pictures, on_error=on_error)
