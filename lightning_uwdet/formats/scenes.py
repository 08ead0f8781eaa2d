"""Underwater-like scenes drawn from a seed, so that training can be tried with no download."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.boxes import intersection_areas
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import write_image
from lightning_uwdet.core.outputs import cache_folder
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.yolo import write_yolo

GENERATED = "generated"
"""The dataset path that stands for the built-in scenes."""

CLASS_NAMES = ("fish", "starfish", "bottle")
_COLOURS = np.array([[235, 205, 90], [230, 90, 70], [190, 235, 225]])
_ANGLES = np.linspace(0, 2 * np.pi, 10, endpoint=False)
_FISH = [(1, 0), (0.7, 0.3), (0.2, 0.45), (-0.3, 0.3), (-0.6, 0.08), (-1, 0.45), (-0.9, 0)]
_BOTTLE = [(1, 0.13), (0.6, 0.13), (0.35, 0.38), (-1, 0.38)]
_OUTLINES = (
    np.array([*_FISH, *((x, -y) for x, y in _FISH[::-1])]),
    np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) * np.tile([1, 0.42], 5)[:, None],
    np.array([*_BOTTLE, *((x, -y) for x, y in _BOTTLE[::-1])]),
)


def generated_dataset() -> Path:
    """Return the `data.yaml` of the built-in scenes, which are drawn into the cache on first use."""
    folder = cache_folder("scenes-v1")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            drawn = write_scenes(Path(scratch) / "scenes", {"train": 512, "val": 96, "test": 96}).parent
            with suppress(OSError):  # another process finished the same scenes first
                drawn.rename(folder)
    return folder / "data.yaml"


def write_scenes(folder: Path, counts: Mapping[str, int], *, size: tuple[int, int] = (256, 192), seed: int = 0) -> Path:
    """Write a YOLO-format dataset with `counts[split]` images of `(width, height)`, and return its `data.yaml`."""
    random = np.random.default_rng(seed)

    def write_scene(split: str, index: int) -> LabelledImage:
        path = folder / split / "images" / f"{split}{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image, labels = draw_scene(random, *size)
        write_image(path, image)
        return LabelledImage(path, *size, labels, index)

    images = {split: tuple(write_scene(split, index) for index in range(count)) for split, count in counts.items()}
    return write_yolo(folder, {split: Split(scenes, CLASS_NAMES, (0, 1, 2)) for split, scenes in images.items()})


def draw_scene(random: np.random.Generator, width: int, height: int) -> tuple[Image, Detections]:
    """Draw up to five objects, at different distances, in uneven water with specks."""
    water = random.uniform((5, 70, 90), (40, 140, 170))
    light = np.linspace(1.2, 0.6, height)[:, None] * cv2.resize(random.uniform(0.7, 1.3, (5, 6)), (width, height))
    image: Array = np.clip(light[..., None] * water, 0, 255).astype(np.uint8)
    boxes, class_ids = np.empty((0, 4)), []
    for class_id in random.integers(len(CLASS_NAMES), size=random.integers(2, 6)):
        radius, angle = random.uniform(0.11, 0.22) * min(width, height), random.uniform(-0.7, 0.7)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * (random.choice([-1, 1]), 1)
        centre = random.uniform((radius, radius), (width - radius - 1, height - radius - 1))
        outline = (_OUTLINES[class_id] @ turn * radius + centre).round().astype(np.int32)
        box = np.concatenate([outline.min(axis=0), outline.max(axis=0) + 1]).clip(0, (width, height) * 2)[None]
        if intersection_areas(box, boxes).any():
            continue
        clarity = random.uniform(0.6, 0.95)
        colour = clarity * _COLOURS[class_id] * random.uniform(0.85, 1.1, 3) + (1 - clarity) * water
        cv2.fillPoly(image, [outline], colour.tolist(), cv2.LINE_AA)
        boxes = np.concatenate([boxes, box])
        class_ids.append(class_id)
    image[random.random((height, width)) < 0.003] = 220
    noisy = cv2.GaussianBlur(image, (3, 3), 0) + random.normal(0, 4, image.shape)
    return np.clip(noisy, 0, 255).astype(np.uint8), Detections(boxes, np.array(class_ids))
