"""Relabelling a split to a model's classes, by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, closest_match, unknown_choice
from lightning_uwdet.core.split import Split

_DROPPED = -1


def mapped_names(class_names: Sequence[str], class_map: Mapping[str, str | None] | None) -> tuple[str, ...]:
    """Return the classes that remain of a dataset's after `class_map`, for a model that is to be trained on them.

    >>> mapped_names(["gbottle", "net", "pbottle", "misc"], {"gbottle": "bottle", "pbottle": "bottle", "misc": None})
    ('bottle', 'net')
    """
    return tuple(dict.fromkeys(name for name in _apply_map(class_names, class_map) if name is not None))


def match_classes(split: Split, class_names: Sequence[str], class_map: Mapping[str, str | None] | None = None) -> Split:
    """Relabel `split` so that its class ids index `class_names`.

    Names match exactly, or else regardless of case where that leaves no doubt.

    Args:
        split: The labels, in the dataset's classes.
        class_names: The model's classes.
        class_map: From a dataset's class to a model's, or to None to drop its boxes. Several may merge into one.

    Raises:
        UwdetError: If the split has objects of a class that the model lacks and the map does not mention.
    """
    class_names = tuple(class_names)
    if class_names == split.class_names and not class_map:
        return split
    targets = _apply_map(split.class_names, class_map)
    new_ids = _new_ids(targets, class_names)
    used = {class_id for image in split.images for class_id in image.labels.class_ids.tolist()}
    unmatched = [
        name for class_id, name in enumerate(targets) if name is not None and new_ids[class_id] < 0 and class_id in used
    ]
    if unmatched:
        raise UwdetError(
            f"the model has no class named {', '.join(map(repr, dict.fromkeys(unmatched)))}."
            f"{closest_match(unmatched[0], class_names)} Its classes are: {', '.join(class_names)}. "
            f"Rename or drop the dataset's with class_map, as in {{{unmatched[0]}: {class_names[0]}}} or "
            f"{{{unmatched[0]}: null}}."
        )
    images = tuple(
        replace(image, labels=_relabel(image.labels, new_ids), ignored=_relabel(image.ignored, new_ids))
        for image in split.images
    )
    return Split(images, class_names, _category_ids(split.category_ids, new_ids, len(class_names)))


def map_detections(
    found: Sequence[Detections], class_names: Sequence[str], class_map: Mapping[str, str | None] | None
) -> list[Detections]:
    """Take boxes in a dataset's classes to those that `mapped_names` returns."""
    if not class_map:
        return list(found)
    new_ids = _new_ids(_apply_map(class_names, class_map), mapped_names(class_names, class_map))
    return [_relabel(boxes, new_ids) for boxes in found]


def _apply_map(class_names: Sequence[str], class_map: Mapping[str, str | None] | None) -> list[str | None]:
    # YAML turns names made of digits into numbers.
    renamed = {str(old): None if new is None else str(new) for old, new in (class_map or {}).items()}
    for name in renamed:
        if name not in class_names:
            raise UwdetError(f"class_map: the dataset has {unknown_choice('class', name, class_names)}")
    return [renamed.get(name, name) for name in class_names]


def _new_ids(targets: Sequence[str | None], class_names: tuple[str, ...]) -> Array:
    return np.array([_DROPPED if name is None else _index_of(name, class_names) for name in targets], np.int64)


def _index_of(name: str, class_names: tuple[str, ...]) -> int:
    if name in class_names:
        return class_names.index(name)
    alike = [index for index, candidate in enumerate(class_names) if candidate.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else _DROPPED


def _relabel(boxes: Detections, new_ids: Array) -> Detections:
    if not len(boxes):
        return boxes
    relabelled = replace(boxes, class_ids=new_ids[boxes.class_ids])
    is_kept = relabelled.class_ids != _DROPPED
    return relabelled if is_kept.all() else relabelled[is_kept]


def _category_ids(own_ids: Sequence[int], new_ids: Array, count: int) -> tuple[int, ...]:
    """Give each class the dataset's id for it (the first, after a merge), or else one that it does not use."""
    by_class = dict(zip(new_ids.tolist()[::-1], own_ids[::-1], strict=True))
    return tuple(by_class.get(class_id, max(own_ids, default=0) + 1 + class_id) for class_id in range(count))
