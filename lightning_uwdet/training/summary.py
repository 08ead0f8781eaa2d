"""What `fit`, `validate` and `test` report at their end."""

from dataclasses import dataclass
from typing import Any

from lightning_uwdet.analysis.accuracy import Accuracy, score_detections
from lightning_uwdet.analysis.leaks import leaked_images
from lightning_uwdet.formats.datasets import Dataset
from lightning_uwdet.training.metrics import DetectionAccuracy


@dataclass(frozen=True)
class Summary:
    """A split's scores.

    Attributes:
        split: Its name.
        accuracy: On all its images.
        leaked: How many of them are copies of training images.
        unseen: On the others alone, where there are both kinds.
    """

    split: str
    accuracy: Accuracy
    leaked: int
    unseen: Accuracy | None

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        unseen = self.unseen.to_dict() if self.unseen else None
        return {"split": self.split, **self.accuracy.to_dict(), "leaked": self.leaked, "unseen": unseen}

    def text(self) -> str:
        """Return the per-class table, and what a leak does to it."""
        lines = [f"Scores on the {self.split} split:", self.accuracy.table()]
        if self.leaked:
            lines.append(
                f"\n{self.leaked} of these {self.accuracy.images} images are copies of training images; see `audit`."
            )
        if self.unseen:
            lines.append(
                f"On the {self.unseen.images} unseen images: mAP50-95 {self.unseen.map:.3f} (all: "
                f"{self.accuracy.map:.3f}), mAP50 {self.unseen.map50:.3f} (all: {self.accuracy.map50:.3f})."
            )
        return "\n".join(lines)


def summarize(metric: DetectionAccuracy, accuracy: Accuracy, dataset: Dataset, split: str) -> Summary:
    """Add to a finished pass the scores on the images that training did not see."""
    held_out, copies = dataset.split(split), set()
    if "train" in dataset.splits:
        is_copy = leaked_images(dataset.split("train"), held_out)
        copies = {image.path for image, leaked in zip(held_out.images, is_copy, strict=True) if leaked}
    unseen = [(image, found) for image, found in metric.results.values() if image.path not in copies]
    leaked = len(metric.results) - len(unseen)
    if not (leaked and unseen):
        return Summary(split, accuracy, leaked, None)
    images, predictions = zip(*unseen, strict=True)
    return Summary(split, accuracy, leaked, score_detections(images, predictions, metric.class_names))
