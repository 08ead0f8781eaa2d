"""Albumentations transforms, named in a config."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from lightning_uwdet.core.calls import parse_call
from lightning_uwdet.core.errors import UwdetError, closest_match
from lightning_uwdet.data.picture import Picture


class NamedTransforms:
    """Applies transforms such as `GaussNoise(std_range=(0.02, 0.05), p=0.2)` to a picture and its boxes."""

    def __init__(self, calls: Sequence[str]) -> None:
        # Otherwise the import asks the network for the latest version. Workers inherit the variable.
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
        import albumentations

        boxes = albumentations.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True, min_visibility=0.1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Got processor for bboxes")
            self._compose = albumentations.Compose([_build(albumentations, call) for call in calls], bbox_params=boxes)

    def __call__(self, picture: Picture, random: np.random.Generator) -> Picture:
        # Unless seeded for each picture, every worker replays one stream of random numbers in every epoch.
        self._compose.set_random_seed(int(random.integers(2**31)))
        result = self._compose(image=picture.image, bboxes=picture.boxes)
        image, boxes = result["image"], np.asarray(result["bboxes"], np.float32).reshape(-1, 5)
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise UwdetError(
                "augmentation.albumentations: transforms must return RGB bytes; the model normalises them."
            )
        if image.shape != picture.image.shape:
            boxes[:, :4] *= np.tile(np.divide(picture.image.shape[1::-1], image.shape[1::-1]), 2)
            image = cv2.resize(image, picture.image.shape[1::-1])
        return Picture(np.ascontiguousarray(image), boxes)


def _build(library: Any, call: str) -> Any:
    name, options = parse_call(call)
    transforms = {
        key: value
        for key, value in vars(library).items()
        if isinstance(value, type) and issubclass(value, library.BasicTransform)
    }
    if name not in transforms:
        raise UwdetError(f"augmentation.albumentations: no transform named {name!r}.{closest_match(name, transforms)}")
    try:
        # The library only warns of a keyword that it does not know, and then runs with its default.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Argument.* not valid")
            return transforms[name](**options)
    except (UserWarning, ValueError, TypeError) as error:
        raise UwdetError(f"augmentation.albumentations: {call}: {error}") from error
