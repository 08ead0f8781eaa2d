"""Running a model over a labelled split."""

from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import read_image
from lightning_uwdet.core.parallel import ordered_map, usable_cores
from lightning_uwdet.core.pictures import Picture, Pixels
from lightning_uwdet.core.split import Split
from lightning_uwdet.runtime.detector import Detector


def detect_split(
    detector: Detector, split: Split, label: str, transform: Callable[[Image], Image] | None = None
) -> list[Detections]:
    """Return the detections in each image, after `transform`. `label` names the progress bar."""

    def picture(path: Path) -> Picture:
        return Pixels(transform(read_image(path))) if transform else detector.open(path)

    # Only images of one shape share a batch.
    order = sorted(range(len(split)), key=lambda index: split.images[index].width / split.images[index].height)
    pictures = ordered_map(picture, (split.images[index].path for index in order), min(usable_cores(), 4))
    progress = tqdm(detector.stream(pictures), label, total=len(split), unit="image", leave=False, disable=None)
    found = {index: detections for index, (_, detections) in zip(order, progress, strict=True)}
    return [found[index] for index in range(len(split))]
