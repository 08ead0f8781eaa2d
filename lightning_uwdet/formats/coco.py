"""Datasets in COCO's JSON format."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.split import Split
from lightning_uwdet.formats.findings import Findings, Flaw
from lightning_uwdet.formats.layout import ALL, SPLIT_OF_WORD, ImageIndex, portable, split_of_folder
from lightning_uwdet.formats.listing import (
    Entry,
    LabelError,
    Listing,
    Row,
    checked_names,
    parse_flag,
    parse_number,
    parse_size,
    read_bounded,
)

MAX_JSON_BYTES = 1024 * 2**20

Document = dict[str, list[dict[str, Any]]]
_SECTIONS = ("images", "annotations", "categories")


def load_json(path: Path) -> Any:
    """Parse a JSON file of at most `MAX_JSON_BYTES`."""
    try:
        return json.loads(read_bounded(path, MAX_JSON_BYTES))
    except (LabelError, ValueError, RecursionError) as error:
        raise UwdetError(f"{path} cannot be read as JSON: {error}") from error


def is_coco(document: Any) -> bool:
    """Return whether parsed JSON is meant as a COCO dataset."""
    return isinstance(document, dict) and "images" in document and "categories" in document


def read_coco(root: Path, documents: Mapping[Path, Any], images: Sequence[Path], findings: Findings) -> Listing:
    """Read parsed COCO files, which refer to the `images` in and below the folder `root`.

    Classes are ordered by category id, and matched between files by name.
    """
    checked = {path: _checked(document, path) for path, document in documents.items()}
    categories = {path: _categories(document, path) for path, document in checked.items()}
    by_id = sorted((pair for names in categories.values() for pair in names.items()), key=lambda pair: pair[0])
    class_names = checked_names(list(dict.fromkeys(name for _, name in by_id)), next(iter(checked)))
    index = ImageIndex(root, images)
    splits: defaultdict[str, list[Entry]] = defaultdict(list)
    category_ids = {}
    for path, document in checked.items():
        file_split = _split_of_file(path, root)
        entries = _entries(document, path, index, file_split, findings)
        class_ids = {category_id: class_names.index(name) for category_id, name in categories[path].items()}
        _add_annotations(document, path, entries, class_ids, findings)
        own_ids = {name: category_id for category_id, name in [*by_id, *reversed(categories[path].items())]}
        for entry in filter(None, entries.values()):
            split = file_split if file_split != ALL else split_of_folder(entry.image.parent, root)
            splits[split].append(entry)
            if split not in category_ids:
                category_ids[split] = tuple(own_ids[name] for name in class_names)
    return Listing("coco", class_names, splits, category_ids)


def write_coco(folder: Path, splits: Mapping[str, Split]) -> Path:
    """Write `annotations.json` for the images that lie in each `folder/SPLIT/images`, and return `folder`."""
    for name, split in splits.items():
        annotations: list[dict[str, Any]] = []
        for image in split.images:
            for crowd, boxes in enumerate((image.labels, image.ignored)):
                for class_id, box in zip(
                    boxes.class_ids, to_xywh(boxes.xyxy.astype(float)).round(4).tolist(), strict=True
                ):
                    ids = {"id": len(annotations) + 1, "image_id": image.image_id}
                    shape = {"bbox": box, "area": box[2] * box[3], "iscrowd": crowd}
                    annotations.append(ids | {"category_id": split.category_ids[class_id]} | shape)
        images = [
            {
                "id": image.image_id,
                "file_name": f"images/{image.path.name}",
                "width": image.width,
                "height": image.height,
            }
            for image in split.images
        ]
        categories = [
            {"id": id_, "name": name} for id_, name in zip(split.category_ids, split.class_names, strict=True)
        ]
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (folder / name / "annotations.json").write_text(json.dumps(document))
    return folder


def _checked(document: Any, path: Path) -> Document:
    if not is_coco(document):
        raise UwdetError(f"{path} is not a COCO dataset, which is an object with images, annotations and categories.")
    for section in _SECTIONS:
        records = document.get(section, [] if section == "annotations" else None)
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise UwdetError(f"{path}: {section} must be a list of objects.")
    return document


def _identifier(value: Any) -> int | str:
    """Return an id in one form, whether it was written as 7, 7.0 or "7"."""
    if type(value) is int:
        return value
    text = str(value).strip()
    return int(text.removesuffix(".0")) if re.fullmatch(r"-?\d{1,18}(\.0)?", text) else text


def _categories(document: Document, path: Path) -> dict[int, str]:
    """Return each category's name, without the parent of others that has no boxes of its own."""
    used = {_identifier(annotation.get("category_id")) for annotation in document.get("annotations", [])}
    parents = {str(category.get("supercategory")) for category in document["categories"]}
    names: dict[int, str] = {}
    for category in document["categories"]:
        category_id, name = _identifier(category.get("id")), category.get("name")
        if isinstance(category_id, str) or not isinstance(name, str | int):
            raise UwdetError(f"{path}: the category {category!r:.100} needs a whole number as its id, and a name.")
        if category_id not in used and name in parents and category.get("supercategory") != name:
            continue
        if names.setdefault(category_id, str(name).strip()) != str(name).strip():
            raise UwdetError(f"{path}: category id {category_id} is both {names[category_id]!r} and {name!r}.")
    return names


def _split_of_file(path: Path, root: Path) -> str:
    named = {SPLIT_OF_WORD[word] for word in re.findall("[a-z]+", path.stem.lower()) if word in SPLIT_OF_WORD}
    return named.pop() if len(named) == 1 else split_of_folder(path.parent, root)


def _entries(
    document: Document, path: Path, index: ImageIndex, split: str, findings: Findings
) -> dict[int | str, Entry | None]:
    """Return an entry for each image id, or None where the image cannot be used."""
    entries: dict[int | str, Entry | None] = {}
    for record in document["images"]:
        image_id, name = _identifier(record.get("id")), record.get("file_name")
        place, repeated = f"image {image_id}", image_id in entries
        entries[image_id] = None
        try:
            if repeated or record.get("id") is None:
                raise LabelError("each image needs an id of its own.")
            if not isinstance(name, str):
                raise LabelError("it has no file_name.")
            size = parse_size(record.get("width"), record.get("height"))
            image = index.find(name, path.parent, split)
        except LabelError as error:
            findings.fault(str(error), path, place)
            continue
        if image is None and os.path.isfile(outside := os.path.normpath(path.parent / portable(name))):  # noqa: PTH113
            image = Path(outside)
        if image is None:
            findings.flaw(Flaw.LABEL_WITHOUT_IMAGE, path, f"{place} ({name})")
        else:
            entries[image_id] = Entry(image, path, [], size, image_id if isinstance(image_id, int) else None)
    if entries and not any(entries.values()):
        findings.fault(f"none of its images was found, {document['images'][0].get('file_name')!r} among them.", path)
    return entries


def _add_annotations(
    document: Document,
    path: Path,
    entries: dict[int | str, Entry | None],
    class_ids: dict[int, int],
    findings: Findings,
) -> None:
    for entry in filter(None, entries.values()):
        entry.source = path if "annotations" in document else None
    for position, annotation in enumerate(document.get("annotations", []), 1):
        own_id, image_id = annotation.get("id"), _identifier(annotation.get("image_id"))
        number = own_id if type(own_id) is int and abs(own_id) < 2**53 else position
        if annotation.get("image_id") is None:
            findings.fault("it has no image_id.", path, f"annotation {number}")
        elif image_id not in entries:
            findings.flaw(Flaw.LABEL_WITHOUT_IMAGE, path, f"annotation {number}")
        elif owner := entries[image_id]:
            try:
                owner.rows.append(_row(annotation, class_ids, number))
            except LabelError as error:
                findings.fault(str(error), path, f"annotation {number}")
                owner.faulty = True


def _row(annotation: dict[str, Any], class_ids: dict[int, int], number: int) -> Row:
    category_id, box = _identifier(annotation.get("category_id")), annotation.get("bbox")
    if isinstance(category_id, str) or category_id not in class_ids:
        raise LabelError(f"category {category_id} does not exist; the file lists {sorted(class_ids)}.")
    if not isinstance(box, list) or len(box) != 4:
        raise LabelError(f"bbox must be [left, top, width, height], not {box!r:.60}.")
    left, top, width, height = map(parse_number, box)
    ignored = parse_flag(annotation.get("iscrowd"))
    return left, top, left + width, top + height, class_ids[category_id], ignored, number
