"""COCO results: one JSON list of detections, with the dataset's own image and category ids."""

import codecs
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, count, islice
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.split import Split

_PIECE_BYTES = 200_000
_BETWEEN_ENTRIES = re.compile(rb"}\s*,\s*{")


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float


class CocoResultsWriter:
    """Writes detections as they come. `category_ids` is indexed by class id."""

    def __init__(self, path: Path, category_ids: Sequence[int]) -> None:
        self._category_ids, self._separator = category_ids, b""
        self._file = path.open("wb")
        self._file.write(b"[")

    def write(self, image_id: int | str, detections: Detections) -> None:
        """Add one image's detections."""
        if detections.scores is None or not len(detections):
            return
        if isinstance(image_id, str):  # a file's name need not be valid text, and JSON must be
            image_id = image_id.encode(errors="backslashreplace").decode()
        boxes = to_xywh(detections.xyxy.astype(np.float64)).round(3).tolist()
        # Nine decimals keep apart scores that float32 tells apart, and so keep their order.
        scores = detections.scores.astype(np.float64).round(9).tolist()
        rows = zip(detections.class_ids.tolist(), boxes, scores, strict=True)
        results = [_Result(image_id, self._category_ids[class_id], box, score) for class_id, box, score in rows]
        self._file.write(self._separator + msgspec.json.encode(results)[1:-1])
        self._separator = b",\n"

    def close(self) -> None:
        """Finish the file."""
        with self._file:
            self._file.write(b"]\n")


def write_coco_results(path: Path, found: Iterable[tuple[int | str, Detections]], category_ids: Sequence[int]) -> None:
    """Write each image's id and detections. `category_ids` is indexed by class id."""
    with closing(CocoResultsWriter(path, category_ids)) as writer:
        for image_id, detections in found:
            writer.write(image_id, detections)


def result_ids(split: Split, *, own_ids: bool) -> Sequence[int | str]:
    """Return the `image_id` to write for each image: the dataset's own, or else the file's name if that is unique."""
    names = [image.path.name for image in split.images]
    return [image.image_id for image in split.images] if own_ids or len(set(names)) < len(names) else names


def read_coco_results(path: str | Path, split: Split, *, own_ids: bool = True) -> list[Detections]:
    """Return the detections for each image of `split`.

    Args:
        path: The file. An `image_id` in it is the dataset's id, or a file's name or stem.
        split: The images and categories that it refers to.
        own_ids: False if the dataset's files give its images no ids, so that 7 means 7.jpg before the eighth image.
    """
    path = existing_path(path, "predictions file")
    try:
        columns = _decode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, ValueError) as error:
        raise UwdetError(
            f"{path} is not a COCO results file (a UTF-8 JSON list of image_id, category_id, bbox and score): {error}."
        ) from error
    images = _look_up(
        columns.images, _image_indices(split, columns.images, own_ids), f"{path}: image_id", "split's images"
    )
    categories = {str(category): index for index, category in enumerate(split.category_ids)}
    class_ids = _look_up(columns.categories, categories, f"{path}: category_id", "dataset's categories")
    image_codes, category_codes, xyxy, scores = map(np.concatenate, zip(*columns.pieces, strict=True))
    images = images[image_codes]
    order = np.argsort(images, kind="stable")
    ends = np.searchsorted(images[order], np.arange(1, len(split)))
    parts = (np.split(column.take(order, axis=0), ends) for column in (xyxy, class_ids[category_codes], scores))
    return [Detections(*image) for image in zip(*parts, strict=True)]


class _Columns:
    """Results as arrays. An image or a category is coded by the order in which it first appears."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        self.images: dict[int | str, int] = defaultdict(count().__next__)
        self.categories: dict[int | str, int] = defaultdict(count().__next__)
        self.pieces = [self._arrays(msgspec.json.decode(text, type=list[_Result], strict=False)) for text in texts]

    def _arrays(self, results: list[_Result]) -> tuple[Array, ...]:
        images = np.fromiter(map(self.images.__getitem__, map(attrgetter("image_id"), results)), np.int32)
        categories = np.fromiter(map(self.categories.__getitem__, map(attrgetter("category_id"), results)), np.int32)
        boxes = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), results)), float).reshape(-1, 4)
        scores = np.fromiter(map(attrgetter("score"), results), np.float32)
        is_sound = (
            np.isfinite(boxes.sum(axis=1)) & (boxes[:, 2] >= 0) & (boxes[:, 3] >= 0) & (scores >= 0) & (scores <= 1)
        )
        if not is_sound.all():
            entry = msgspec.json.encode(results[is_sound.argmin()]).decode()
            raise ValueError(f"in {entry}, bbox must be left, top, width and height, and score between 0 and 1")
        boxes[:, 2:] += boxes[:, :2]
        return images, categories, boxes.astype(np.float32), scores


def _decode(text: bytes) -> _Columns:
    """Decode piece by piece, because millions of Python objects at once take gigabytes and twice the time."""
    try:
        return _Columns(_pieces(text))
    except msgspec.DecodeError:  # a cut fell inside an entry, or there is a fault, whose place only the whole can give
        return _Columns([text])


def _pieces(text: bytes) -> Iterator[bytes]:
    opening, start = b"", 0
    while cut := _BETWEEN_ENTRIES.search(text, start + _PIECE_BYTES):
        yield opening + text[start : cut.start() + 1] + b"]"
        opening, start = b"[", cut.end() - 1
    yield opening + text[start:]


def _image_indices(split: Split, used: Collection[int | str], own_ids: bool) -> dict[str, int]:
    """Pick the one way of naming images that explains the most of the ids in use."""
    namings = [
        [image.path.name for image in split.images],
        [image.path.stem for image in split.images],
        [image.path.stem.lstrip("0") or "0" for image in split.images],  # 000139.jpg is often written as 139
    ]
    namings = [names for names in namings if len(set(names)) == len(names)]
    namings.insert(0 if own_ids else len(namings), [str(image.image_id) for image in split.images])
    best = max(namings, key=lambda names: len(set(names).intersection(map(str, used))))
    return {name: index for index, name in enumerate(best)}


def _look_up(used: Iterable[int | str], known: dict[str, int], field: str, kind: str) -> Array:
    try:
        return np.array([known[str(name)] for name in used], np.int64)
    except KeyError as error:
        listed = ", ".join(islice(known, 8)) + (", ..." if len(known) > 8 else "")
        raise UwdetError(f"{field} {error} is not among the {kind} ({listed}). Check --data and --split.") from None
