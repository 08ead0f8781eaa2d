"""Running a model over a labelled split."""

from collections.abc import Callable

from tqdm import tqdm

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import Split
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.runtime.streaming import detect_files


def detect_split(
    detector: Detector, split: Split, label: str, transform: Callable[[Image], Image] | None = None
) -> list[Detections]:
    """Return the detections in each image, after `transform`. `label` names the progress bar."""
    # Only images of one shape share a batch.
    order = sorted(range(len(split)), key=lambda index: split.images[index].width / split.images[index].height)
    stream = detect_files(detector, [split.images[index].path for index in order], transform=transform)
    progress = tqdm(stream, label, total=len(split), unit="image", leave=False, disable=None)
    found = {index: detections for index, (_, _, detections) in zip(order, progress, strict=True)}
    return [found[index] for index in range(len(split))]
