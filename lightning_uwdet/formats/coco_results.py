"""COCO results: one JSON list of detections, with the dataset's own image and category ids."""

import codecs
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.split import Split


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float


def write_coco_results(path: Path, found: Iterable[tuple[int | str, Detections]], category_ids: Sequence[int]) -> None:
    """Write each image's id and detections as they come. `category_ids` is indexed by class id."""
    with path.open("wb") as file:
        separator = b""
        file.write(b"[")
        for image_id, detections in found:
            if detections.scores is None or not len(detections):
                continue
            boxes = to_xywh(detections.xyxy.astype(np.float64)).round(3).tolist()
            # Nine decimals keep apart scores that float32 tells apart, and so keep their order.
            scores = detections.scores.astype(np.float64).round(9).tolist()
            rows = zip(detections.class_ids.tolist(), boxes, scores, strict=True)
            results = [_Result(image_id, category_ids[class_id], box, score) for class_id, box, score in rows]
            file.write(separator + msgspec.json.encode(results)[1:-1])
            separator = b",\n"
        file.write(b"]\n")


def read_coco_results(path: str | Path, split: Split) -> list[Detections]:
    """Return the detections for each image of `split`. An `image_id` is the dataset's id, or a file's name or stem."""
    path = existing_path(path, "predictions file")
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        results = msgspec.json.decode(text, type=list[_Result], strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UwdetError(
            f"{path} is not a COCO results file (a UTF-8 JSON list of image_id, category_id, bbox and score): {error}."
        ) from error

    image_ids = list(map(attrgetter("image_id"), results))
    images = _look_up(image_ids, _image_indices(split, set(image_ids)), f"{path}: image_id", "images of this split")
    categories = {category: index for index, category in enumerate(split.category_ids)}
    class_ids = _look_up(list(map(attrgetter("category_id"), results)), categories, f"{path}: category_id", "classes")
    scores = np.fromiter(map(attrgetter("score"), results), np.float32, len(results))
    boxes = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), results)), np.float64).reshape(-1, 4)
    faulty = ~np.isfinite(boxes).all(axis=1) | (boxes[:, 2:] < 0).any(axis=1) | ~((scores >= 0) & (scores <= 1))
    if faulty.any():
        result = results[faulty.argmax()]
        raise UwdetError(
            f"{path}: entry {faulty.argmax()} has bbox {list(result.bbox)} and score {result.score}. "
            "A bbox is left, top, width and height in pixels, and a score is between 0 and 1."
        )
    boxes[:, 2:] += boxes[:, :2]
    order = np.argsort(images, kind="stable")
    per_image = np.split(order, np.searchsorted(images[order], np.arange(1, len(split))))
    return [Detections(boxes[rows], class_ids[rows], scores[rows]) for rows in per_image]


def _image_indices(split: Split, used: set[int | str]) -> dict[int | str, int]:
    """Pick the one way of naming images that explains the most of the ids in use."""
    namings = [
        [str(image.image_id) for image in split.images],
        [image.path.name for image in split.images],
        [image.path.stem for image in split.images],
        [image.path.stem.lstrip("0") or "0" for image in split.images],  # 000139.jpg is often written as 139
    ]
    indices = [{name: index for index, name in enumerate(names)} for names in namings]
    unambiguous = [indices[0], *(index for index in indices[1:] if len(index) == len(split))]
    best = max(unambiguous, key=lambda index: sum(str(name) in index for name in used))
    return {name: best[str(name)] for name in used if str(name) in best} | dict(best.items())


def _look_up(keys: Sequence[int | str], known: dict[int | str, int] | dict[int, int], field: str, kind: str) -> Array:
    try:
        return np.fromiter(map(known.__getitem__, keys), np.int64, len(keys))  # type: ignore[arg-type]
    except KeyError as error:
        examples = list(dict.fromkeys(map(str, known)))
        listed = ", ".join(examples[:8]) + (", ..." if len(examples) > 8 else "")
        raise UwdetError(
            f"{field} {error.args[0]!r} is not among the {kind} ({listed}). Check --data and --split."
        ) from None
