"""Writing a dataset, with copies of its images, into a new folder."""

import itertools
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lightning_uwdet.formats.coco import write_coco
from lightning_uwdet.formats.dataset_record import Dataset
from lightning_uwdet.formats.findings import Findings
from lightning_uwdet.formats.layout import ALL, name_key
from lightning_uwdet.formats.tables import write_csv
from lightning_uwdet.formats.yolo import write_yolo


def write_dataset(dataset: Dataset, folder: Path) -> Dataset:
    """Write `dataset` into an empty folder, with `sources.csv` to say where each image came from, and return the copy.

    A YOLO dataset stays YOLO. The others are written as COCO, which can hold their ignored regions and ids.
    """
    originals = [image.path for image in dataset.split(ALL).images]
    common = Path(os.path.commonpath({path.parent for path in originals}))
    new_names = dict(zip(originals, _distinct_names([path.relative_to(common) for path in originals]), strict=True))
    splits, sources = {}, []
    for name, split in dataset.splits.items():
        (folder / name / "images").mkdir(parents=True)
        copies = []
        for image in split.images:
            target = Path(name, "images", new_names[image.path])
            shutil.copyfile(image.path, folder / target)
            copies.append(replace(image, path=folder / target))
            sources.append((target.as_posix(), image.path.relative_to(common).as_posix()))
        splits[name] = replace(split, images=tuple(copies))
    write_csv(folder / "sources.csv", ("image", "source"), sources)
    format_name, write = ("yolo", write_yolo) if dataset.format == "yolo" else ("coco", write_coco)
    return Dataset(write(folder, splits), format_name, dataset.class_names, splits, Findings())


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """Return file names with distinct stems: each file's own, or where that is shared one led by its folders."""
    uses = Counter(name_key(path.stem) for path in paths)
    taken, names = set(uses), []
    for path in paths:
        stem = path.stem
        if uses[name_key(stem)] > 1:
            long = "_".join([*(part for part in path.parent.parts if part != "images"), stem])
            options = itertools.chain([long], (f"{long}-{number}" for number in itertools.count(1)))
            stem = next(option for option in options if name_key(option) not in taken)
            taken.add(name_key(stem))
        names.append(stem + path.suffix)
    return names
