"""YOLO's `data.yaml`: the class names, and where each split lies on this machine."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_uwdet.core.errors import UwdetError, closest_match
from lightning_uwdet.formats.layout import SPLIT_OF_WORD, portable, read_class_list, split_named
from lightning_uwdet.formats.listing import MAX_CLASSES, LabelError, checked_names, read_bounded, read_list

logger = logging.getLogger(__name__)

_NULLS = ("", "~", "null", "Null", "NULL", "None")


@dataclass(frozen=True)
class Description:
    """The content of a `data.yaml`.

    Attributes:
        class_names: None if it gives neither names nor their number.
        sources: For each split that it names, the image folders and list files.
        keypoints: Whether each label row ends in keypoints.
    """

    class_names: tuple[str, ...] | None
    sources: dict[str, list[Path]]
    keypoints: bool


class _TextLoader(yaml.BaseLoader):
    """Keeps every value as text, so that classes named `007` or `no` survive, and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"the key {next(key for key in mapping if keys.count(key) > 1)!r} is given twice.")
        return mapping


def find_description(folder: Path) -> Path | None:
    """Return the folder's `data.yaml`, or else the one YAML file in it that names classes."""
    files = [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in (".yaml", ".yml")]
    found = [file for file in files if file.stem.lower() == "data"] or [
        file for file in files if file.stem.lower() == "dataset" or re.search(rb"\bnames *:", read_bounded(file))
    ]
    if len(found) > 1:
        raise UwdetError(f"{folder} holds {' and '.join(file.name for file in found)}. Name the one to use.")
    return found[0] if found else None


def read_description(path: Path) -> Description:
    """Read a `data.yaml`. A test split that is not on disk is left out."""
    settings = _load(path)
    sources: dict[str, list[Path]] = {}
    for key, value in settings.items():
        if (split := SPLIT_OF_WORD.get(key)) is None:
            continue
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str):
                raise UwdetError(f"{path}: {key} must be a path or a list of paths.")
            found = next(filter(Path.exists, _places(written, str(settings.get("path", "")), path.parent)), None)
            if found:
                sources.setdefault(split, []).append(found)
            elif split == "test":
                logger.info("%s: the test split %r is not there, and is left out.", path, written)
            else:
                folders = [
                    str(entry.relative_to(path.parent))
                    for pattern in ("*/", "*/*/")
                    for entry in path.parent.glob(pattern)
                ]
                raise UwdetError(
                    f"{path}: {key} is {written!r}, which does not exist.{closest_match(written, folders)}"
                )
    return Description(_class_names(settings, path), sources, "kpt_shape" in settings)


def read_class_names(path: Path) -> tuple[str, ...] | None:
    """Return only the class names of a `data.yaml`."""
    return _class_names(_load(path), path)


def _load(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_bounded(path), _TextLoader)
    except (yaml.YAMLError, LabelError, RecursionError) as error:
        raise UwdetError(f"{path} cannot be read as YAML: {error}") from error
    keys = {key.strip().lower(): value for key, value in settings.items()} if isinstance(settings, dict) else {}
    if not keys.keys() & {"names", "nc", *SPLIT_OF_WORD}:
        raise UwdetError(f"{path} does not describe a dataset: it needs the keys train, val and names.")
    return {key: value for key, value in keys.items() if value not in _NULLS}


def _places(written: str, base: str, folder: Path) -> Iterator[Path]:
    """Yield where a split may lie, likeliest first: as written, then ever shorter ends of its path beside the YAML."""
    path = portable(base) / portable(written)
    if portable(written).parts[:1] == ("..",) and not base:
        # Roboflow writes ../train for the folder beside the YAML; the one above may belong to another dataset.
        yield folder.joinpath(*path.parts[1:])
    yield Path(os.path.normpath(folder / os.path.expanduser(path)))  # noqa: PTH111 (never raises)
    parts = [part for part in path.parts if part not in ("/", "..")]
    # An end without the split's name, such as plain `images`, would stand for other images.
    last_start = max((index for index, part in enumerate(parts) if split_named(part)), default=len(parts) - 1)
    for start in range(last_start + 1):
        yield folder.joinpath(*parts[start:])
        for spelling in ("val", "valid", "validation"):
            yield folder.joinpath(*(spelling if SPLIT_OF_WORD.get(part) == "val" else part for part in parts[start:]))


def _class_names(settings: dict[str, Any], path: Path) -> tuple[str, ...] | None:
    names, count = settings.get("names"), _whole_number(settings["nc"], "nc", path) if "nc" in settings else None
    if isinstance(names, dict):
        by_id = {_whole_number(key, "a key of names", path): name for key, name in names.items()}
        if sorted(by_id) != list(range(len(names))):
            raise UwdetError(f"{path}: the keys of names must count from 0 without gaps, but are {', '.join(names)}.")
        names = [by_id[class_id] for class_id in range(len(names))]
    elif isinstance(names, str) and (list_file := path.parent / portable(names)).is_file():
        names = list(read_list(list_file).values())
    elif names is None:
        listed = read_class_list([path.parent])
        if listed is None and count is None:
            return None
        names = list(listed[0]) if listed else [str(class_id) for class_id in range(count or 0)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UwdetError(f"{path}: names must be a list, as in [fish, crab], or a mapping, as in {{0: fish, 1: crab}}.")
    if count not in (None, len(names)):
        raise UwdetError(f"{path}: nc is {count}, but there are {len(names)} names.")
    return checked_names([name.strip() for name in names], path)


def _whole_number(text: object, what: str, path: Path) -> int:
    digits = str(text).strip().removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) <= MAX_CLASSES):
        raise UwdetError(f"{path}: {what} must be a whole number up to {MAX_CLASSES}, not {text!r}.")
    return int(digits)
