"""mAP as a torchmetrics metric, and the callback that logs it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torchmetrics import Metric

from lightning_uwdet.analysis.accuracy import Accuracy, score_detections
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.data.progress import Trainer

LOGGED_SCORES = ("map", "map50", "precision", "recall", "f1")


class DetectionAccuracy(Metric):
    """COCO's mAP, AP by class, precision, recall and F1.

    An image counts once, however often it is given, so the padding of a distributed sampler does not bias the result.

    Attributes:
        results: Each image with its predictions; after `compute`, those of all ranks.
    """

    full_state_update = False
    higher_is_better = True

    def __init__(self, class_names: Sequence[str]) -> None:
        # The built-in synchronisation needs tensors, and equally many on each rank.
        super().__init__(sync_on_compute=False)
        self.class_names = list(class_names)
        self.results: dict[tuple[Path, int], tuple[LabelledImage, Detections]] = {}

    def update(self, predictions: Sequence[Detections], images: Sequence[LabelledImage]) -> None:
        """Add one entry of `predictions` for each image, in the original image's pixels."""
        for found, image in zip(predictions, images, strict=True):
            self.results[image.path, image.image_id] = (image, found)

    def forward(self, predictions: Sequence[Detections], images: Sequence[LabelledImage]) -> Accuracy:
        """Add a batch, and return its own scores. The inherited method would forget the earlier batches."""
        self.update(predictions, images)
        return score_detections(images, predictions, self.class_names)

    def compute(self) -> Accuracy:
        """Score all images so far. In a distributed run every rank must call this."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            gathered: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(gathered, self.results)
            # The sampler pads the later ranks with repeats, so the earliest rank's entry stands.
            self.results = {key: entry for results in reversed(gathered) for key, entry in results.items()}
        # Equal scores rank by image, so the order must not depend on batches or ranks.
        self.results = dict(sorted(self.results.items(), key=lambda item: item[0][1]))
        images, predictions = zip(*self.results.values(), strict=True) if self.results else ((), ())
        return score_detections(images, predictions, self.class_names)

    def reset(self) -> None:
        super().reset()
        self.results = {}

    def _wrap_compute(self, compute: Any) -> Any:
        # torchmetrics would walk the result in search of tensors, and it refuses frozen records.
        return compute


class AccuracyLogic:
    """Logs `val/map`, `val/map50`, `val/precision`, `val/recall`, `val/f1` and `val/ap/CLASS`, and likewise `test/`.

    Attributes:
        metric: Holds the predictions of the latest pass.
        accuracy: Their scores.
    """

    metric: DetectionAccuracy
    accuracy: Accuracy | None = None

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.metric = DetectionAccuracy(pl_module.class_names)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.metric.update(outputs["predictions"], [image for image, _ in batch.sources])

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        self.accuracy = self.metric.compute()
        split = "test" if trainer.testing else "val"
        scores = {name: getattr(self.accuracy, name) for name in LOGGED_SCORES}
        scores |= {f"ap/{entry.name}": entry.ap for entry in self.accuracy.per_class if entry.ap is not None}
        for name, score in scores.items():
            pl_module.log(f"{split}/{name}", score, prog_bar=name in ("map", "map50"), sync_dist=True)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
