"""Time `audit`, `split` and a second reading of a dataset, as it is or enlarged.

python benchmarks/datasets.py DATASET --scratch FOLDER [--times 10] [--build-only]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from lightning_uwdet.core.boxes import box_areas, clip_boxes
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import read_image, write_image
from lightning_uwdet.core.letterbox import resize
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.formats.datasets import read_dataset
from lightning_uwdet.formats.yolo import write_yolo

READ = """
import sys, time
from lightning_uwdet.analysis.datasets import open_dataset
start = time.perf_counter()
open_dataset(sys.argv[1])
print(time.perf_counter() - start)
"""


def enlarge(source: Path, folder: Path, times: int) -> None:
    """Write each image `times` times under random names: once as it is, then cropped and tinted at random."""
    random = np.random.default_rng(0)
    splits = {}
    for name, split in read_dataset(source).splits.items():
        (folder / name / "images").mkdir(parents=True)
        images = []
        for image in split.images:
            paths = [folder / name / "images" / f"{random.bytes(12).hex()}{image.path.suffix}" for _ in range(times)]
            paths[0].write_bytes(image.path.read_bytes())
            images += [replace(image, path=paths[0]), *(write_crop(image, path, random) for path in paths[1:])]
        splits[name] = replace(split, images=tuple(images))
    write_yolo(folder, splits)


def write_crop(image: LabelledImage, path: Path, random: np.random.Generator) -> LabelledImage:
    """Write a tinted crop, scaled back to the image's size."""
    size = np.array([image.width, image.height])
    width, height = (size * random.uniform(0.5, 0.9, 2)).astype(int)
    left, top = random.integers(size - (width, height))
    crop = read_image(image.path)[top : top + height, left : left + width] * random.uniform(0.7, 1, 3)
    write_image(path, resize(crop.astype(np.uint8), (image.width, image.height)))
    xyxy = clip_boxes(image.labels.xyxy - (left, top, left, top), 0, 0, width, height) * np.tile(
        size / (width, height), 2
    )
    return replace(image, path=path, labels=Detections(xyxy, image.labels.class_ids)[box_areas(xyxy) > 4])


def measure(label: str, arguments: list[object], cache: Path) -> str:
    """Run Python in a new process, print its time and peak memory, and return its output."""
    start = time.perf_counter()
    environment = os.environ | {"UWDET_CACHE": str(cache)}
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, env=environment) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    print(f"{label:<28}{time.perf_counter() - start:7.1f} s{usage.ru_maxrss / 1024:7.0f} MB", flush=True)
    return output


def main() -> None:
    """Build the input if need be, and time each step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--scratch", type=Path, required=True, help="Keeps the enlarged dataset between runs.")
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--build-only", action="store_true")
    settings = parser.parse_args()
    data = settings.scratch / f"{settings.dataset.stem}-x{settings.times}"
    if not (data / "data.yaml").exists():
        enlarge(settings.dataset, data, settings.times)
    if settings.build_only:
        return
    with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
        folder = Path(temporary)
        verb = ["-m", "lightning_uwdet"]
        flags = ["--json", "--data", data, "--output"]
        audit = json.loads(measure("audit, empty cache", [*verb, "audit", *flags, folder / "audit"], folder / "cache"))
        print("  ", {name: (split["images"], split["leaked"]) for name, split in audit["splits"].items()})
        seconds = measure("second reading, new process", ["-c", READ, data], folder / "cache")
        print(f"   of which open_dataset: {float(seconds):.2f} s")
        measure("split", [*verb, "split", *flags, folder / "split"], folder / "cache")


if __name__ == "__main__":
    main()
