"""Reading a dataset in any supported format."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import yaml

from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import existing_path, unknown_choice
from lightning_uwdet.core.images import list_images
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.scenes import GENERATED, generated_dataset


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images in named splits."""

    class_names: tuple[str, ...]
    splits: dict[str, Split]

    def split(self, name: str) -> Split:
        """Return `train`, `val` or `test`."""
        if name not in self.splits:
            raise unknown_choice("split", name, self.splits)
        return self.splits[name]

    def fingerprint(self) -> str:
        """Return a digest of the images, labels and splits."""
        digest = hashlib.sha256()
        for split in self.splits.values():
            for image in split.images:
                digest.update(image.path.read_bytes() + image.labels.xyxy.tobytes())
        return digest.hexdigest()


def read_dataset(path: str | Path, *, skip_faulty: bool = False) -> Dataset:
    """Read a YOLO dataset."""
    path = generated_dataset() if str(path) == GENERATED else existing_path(path, "dataset")
    path = path / "data.yaml" if path.is_dir() else path
    description = yaml.safe_load(path.read_text())
    names, splits = tuple(description["names"]), {}
    for name in ("train", "val", "test"):
        images = []
        for file in list_images(path.parent / description.get(name, name).removeprefix("../")):
            size = PIL.Image.open(file).size
            text = (file.parents[1] / "labels" / f"{file.stem}.txt").read_text()
            rows = np.array(text.split(), float).reshape(-1, 5)
            xyxy = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2]).clip(0, 1) * (size * 2)
            images.append(LabelledImage(file, *size, Detections(xyxy, rows[:, 0]), len(images)))
        if images:
            splits[name] = Split(tuple(images), names, tuple(range(len(names))))
    return Dataset(names, splits)
