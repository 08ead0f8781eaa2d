"""The `predict` verb: detections for image files."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import source_images, write_image
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.core.pictures import ImageFile
from lightning_uwdet.formats.coco_results import write_coco_results
from lightning_uwdet.formats.tables import write_csv
from lightning_uwdet.loading import load
from lightning_uwdet.runtime.draw import draw_detections

logger = logging.getLogger(__name__)

DETECTION_COLUMNS = ("image", "class", "class_id", "score", "x1", "y1", "x2", "y2")


@dataclass(frozen=True)
class Prediction:
    """What `predict` did.

    Attributes:
        output: The folder of results.
        found: Each image's detections, by its path below the source.
        failed: Why each other image could not be read.
    """

    output: Path
    found: dict[str, Detections]
    failed: dict[str, str]


def predict(
    model: str | Path,
    source: str | Path,
    output: str | Path | None = None,
    *,
    draw: bool = True,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    image_size: int | None = None,
    device: str | None = None,
) -> Prediction:
    """Detect objects in images, and write `detections.csv`, `images.csv`, COCO results and drawn pictures.

    Args:
        model: A `.ckpt` or an Ultralytics `.pt`.
        source: An image, or a folder that is searched with its subfolders.
        output: A new or empty folder. By default `runs/predict-N`.
        draw: Also write each image with its boxes.
        score_threshold: Overrides the model's, as do the next two.
        iou_threshold: The overlap above which the weaker of two boxes of a class is dropped.
        image_size: The long side to which images are scaled.
        device: A torch device. By default a GPU where there is one.
    """
    root, paths = source_images(source)
    detector = load(
        model, score_threshold=score_threshold, iou_threshold=iou_threshold, image_size=image_size, device=device
    )
    result = Prediction(output_folder(output, "predict"), {}, {})
    class_names = detector.class_names

    def note_failure(file: ImageFile, error: Exception) -> None:
        logger.warning("skipped: %s", error)
        result.failed[file.path.relative_to(root).as_posix()] = str(error)

    def rows() -> Iterator[tuple[object, ...]]:
        stream = detector.stream(map(detector.open, paths), on_error=note_failure)
        for file, found in tqdm(stream, total=len(paths), unit="image", disable=None):
            name = file.path.relative_to(root).as_posix()
            result.found[name] = found
            if draw:
                picture = result.output / "pictures" / name
                picture.parent.mkdir(parents=True, exist_ok=True)
                write_image(picture, draw_detections(file.pixels(), found, class_names))
            for box, class_id, score in zip(found.xyxy.tolist(), found.class_ids, found.scores, strict=True):
                yield name, class_names[class_id], class_id, round(float(score), 5), *(round(edge, 2) for edge in box)

    write_csv(result.output / "detections.csv", DETECTION_COLUMNS, rows())
    # An image without rows above may be empty or unreadable, and a survey must know which.
    counts = [(name, len(found), None) for name, found in result.found.items()]
    failures = [(name, None, cause) for name, cause in result.failed.items()]
    write_csv(result.output / "images.csv", ("image", "detections", "error"), [*counts, *failures])
    category_ids = detector.card.category_ids or range(len(class_names))
    write_coco_results(result.output / "detections.json", result.found.items(), category_ids)
    return result
