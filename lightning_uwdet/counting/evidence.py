"""The frame behind each MaxN, with the boxes that were counted."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import write_image
from lightning_uwdet.counting.names import file_names
from lightning_uwdet.counting.store import Record, describe_video
from lightning_uwdet.runtime.draw import draw_detections
from lightning_uwdet.survey.results import ClassResult, DeploymentResult
from lightning_uwdet.video.deployments import Deployment


def add_evidence(
    folder: Path,
    result: DeploymentResult,
    boxes: Mapping[int, Detections],
    record: Record,
    videos: Path,
    drawn: Sequence[tuple[ClassResult, Path]],
) -> DeploymentResult:
    """Write the evidence frames, and return the result with their paths, or with the reason why some are lacking.

    Args:
        folder: The deployment's results.
        result: Its counts.
        boxes: Those that make up MaxN, by class id.
        record: Names the video files.
        videos: The folder that they are in.
        drawn: Earlier counts of the same tracks, with their pictures. What has not changed needs no video.
    """
    names = [entry.name for entry in result.classes]
    pictures = {_shown(entry): path for entry, path in drawn if path.is_file()}
    classes, problem, deployment = list(result.classes), None, None
    for class_id, stem in enumerate(file_names(names)):
        entry, evidence = classes[class_id], f"evidence/{stem}.jpg"
        path = folder / evidence
        if entry.count.max_n_time is None:
            continue
        path.parent.mkdir(exist_ok=True)
        if _shown(entry) not in pictures:
            from lightning_uwdet.video.reading import frame_at

            if problem and deployment is None:
                continue
            try:
                deployment = deployment or _same_video(record, videos)
                pixels = frame_at(deployment, entry.count.max_n_time).pixels()
            except UwdetError as error:
                problem = str(error)
                continue
            write_image(path, draw_detections(pixels, boxes[class_id], names))
        elif pictures[_shown(entry)] != path:
            shutil.copyfile(pictures[_shown(entry)], path)
        classes[class_id] = replace(entry, evidence=evidence)
    return replace(result, classes=tuple(classes), evidence_problem=problem)


def _shown(entry: ClassResult) -> tuple[object, ...]:
    return entry.name, entry.count.max_n_time, entry.max_n_tracks


def _same_video(record: Record, videos: Path) -> Deployment:
    for file in record.files:
        if describe_video(videos, file.path, file).sha256 != file.sha256:
            raise UwdetError(
                f"{videos / file.path} is gone, or is not the file that was counted. If the videos have moved, name "
                "their folder with --source."
            )
    return Deployment(record.name, tuple(videos / file.path for file in record.files), record.absent)
