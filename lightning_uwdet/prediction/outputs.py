"""The tables and label files of `predict`, written as the detections come."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.formats.coco_results import CocoResultsWriter
from lightning_uwdet.formats.tables import Row, inert, open_table, write_csv
from lightning_uwdet.formats.viame import ViameWriter
from lightning_uwdet.formats.yolo_labels import format_labels
from lightning_uwdet.prediction.records import Prediction
from lightning_uwdet.prediction.sources import Sources
from lightning_uwdet.video.times import rounded_seconds

if TYPE_CHECKING:
    from lightning_uwdet.video.frames import Frame

DETECTION_COLUMNS = ("image", "class", "class_id", "score", "x1", "y1", "x2", "y2")
_VIDEO_COLUMNS = ("video", "files", "rate", "frames", "detections", "analysed_seconds", "missing_seconds", "error")


class Outputs:
    """Writes into `result.output`. On leaving, however that happens, every file is whole.

    Args:
        result: Filled by the caller, and summarised on leaving.
        sources: What will be analysed.
        card: Gives the classes.
        yolo: Also write YOLO labels.
        viame: Also write VIAME CSV.
    """

    def __init__(self, result: Prediction, sources: Sources, card: ModelCard, *, yolo: bool, viame: bool) -> None:
        self._result, self._sources, self._folder, self._card = result, sources, result.output, card
        self._yolo, self._viame = yolo, viame
        self._class_cells = [inert(name) for name in card.class_names]
        self._stems = Counter(_stem(name).casefold() for name in sources.images) if yolo else Counter()
        self._numbers = {name: number for number, name in enumerate(sources.images)} if viame else {}
        self._files = ExitStack()

    def __enter__(self) -> Self:
        sources, names = self._sources, self._card.class_names
        self._files.callback(self._summarise)
        self._add_boxes = self._table("detections.csv", DETECTION_COLUMNS + ("frame", "time") * sources.has_video)
        coco = CocoResultsWriter(self._folder / "detections.json", self._card.category_ids or range(len(names)))
        self._coco = self._files.enter_context(closing(coco))
        if sources.has_video:
            self._add_frames = self._table("frames.csv", ("video", "frame", "time", "detections"))
        if self._viame and sources.images:
            self._image_viame = self._files.enter_context(ViameWriter(self._folder / "viame.csv", names))
        if self._yolo:
            self.path("classes.txt").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def path(self, name: str) -> Path:
        """Return a path below the output folder, whose parent exists."""
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_image(self, name: str, size: tuple[int, int], found: Detections) -> None:
        """Write an image's detections."""
        self._add_boxes(self._rows(name, found, (None, None) * self._sources.has_video))
        self._coco.write(name, found)
        if self._viame:
            self._image_viame.write(self._numbers[name], name, found)
        if self._yolo:  # a.jpg and a.png cannot share a.txt
            self._write_labels(_stem(name) if self._stems[_stem(name).casefold()] == 1 else name, size, found)

    @contextmanager
    def video(self, name: str, rate: float) -> Iterator[Callable[["Frame", Detections], None]]:
        """Give a function that writes the detections of a video's frame."""
        with ExitStack() as files:
            if self._viame:
                path = self.path(f"videos/{name}.viame.csv")
                viame = files.enter_context(ViameWriter(path, self._card.class_names, rate))

            def add_frame(frame: "Frame", found: Detections) -> None:
                when, frame_name = (frame.number, round(frame.time, 6)), f"{name}/{frame.number:06}"
                self._add_frames([(inert(name), *when, len(found))])
                self._add_boxes(self._rows(name, found, when))
                self._coco.write(frame_name, found)
                if self._viame:
                    viame.write(frame.number, frame.time, found)
                if self._yolo:
                    self._write_labels(f"{name}/frame-{frame.number:06}", frame.size, found)

            yield add_frame

    def _table(self, name: str, header: Row) -> Callable[[Iterable[Row]], None]:
        writer = csv.writer(self._files.enter_context(open_table(self._folder / name)))
        writer.writerow(header)
        return writer.writerows

    def _rows(self, name: str, found: Detections, when: Row) -> list[Row]:
        cell, scores = inert(name), np.asarray(found.scores, float).round(5).tolist()
        rows = zip(found.class_ids.tolist(), scores, found.xyxy.astype(float).round(2).tolist(), strict=True)
        return [(cell, self._class_cells[class_id], class_id, score, *box, *when) for class_id, score, box in rows]

    def _write_labels(self, stem: str, size: tuple[int, int], found: Detections) -> None:
        path = self.path(f"labels/{stem}.txt")
        path.write_text(format_labels(LabelledImage(path, *size, found, image_id=0)), encoding="utf-8")

    def _summarise(self) -> None:
        """What has no boxes may be empty or unreadable, and a survey must know which."""
        result = self._result
        if self._sources.images:
            counts = [(name, len(found), None) for name, found in result.found.items()]
            failures = [(name, None, cause) for name, cause in result.failed.items() if name in self._sources.images]
            write_csv(self._folder / "images.csv", ("image", "detections", "error"), [*counts, *failures])
        if self._sources.has_video:
            write_csv(self._folder / "videos.csv", _VIDEO_COLUMNS, map(self._video_row, result.videos))
            gaps = [
                (name, rounded_seconds(gap.start), rounded_seconds(gap.end), gap.cause)
                for name, video in result.videos.items()
                for gap in video.gaps
            ]
            write_csv(self._folder / "gaps.csv", ("video", "start", "end", "cause"), gaps)

    def _video_row(self, name: str) -> Row:
        video = self._result.videos[name]
        rate, detections = (round(video.rate, 6), video.detections) if video.frames else (None, None)
        seconds = rounded_seconds(video.analysed_seconds), rounded_seconds(video.missing_seconds)
        return name, "; ".join(video.files), rate, video.frames, detections, *seconds, self._result.failed.get(name)


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
