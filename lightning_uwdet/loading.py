"""Opening a model file for prediction."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_uwdet.core.errors import check_range, existing_path
from lightning_uwdet.core.letterbox import check_input_size
from lightning_uwdet.runtime.detector import Detector


def model_files(path: str | Path) -> list[Path]:
    """Return the files that make up a model: OpenVINO keeps the weights beside the `.xml`."""
    path = existing_path(path, "model")
    return [path, existing_path(path.with_suffix(".bin"), "weights file")] if path.suffix == ".xml" else [path]


def load(
    path: str | Path,
    *,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    image_size: int | None = None,
    multi_label: bool = False,
    device: str | None = None,
) -> Detector:
    """Open a `.ckpt` or an Ultralytics `.pt`. No code from the file runs, and nothing is downloaded.

    Args:
        path: The model file.
        score_threshold: Overrides the model card's, as do the next two.
        iou_threshold: The overlap above which the weaker of two boxes of a class is dropped.
        image_size: The long side to which images are scaled.
        multi_label: Report every class of a box that passes the threshold, as mAP is scored, not only its best.
        device: A torch device. By default a GPU where there is one.
    """
    from lightning_uwdet.nn.model_files import read_model
    from lightning_uwdet.nn.torch_backend import TorchBackend

    check_range("score_threshold", score_threshold or 0, 0, 1)
    check_range("iou_threshold", iou_threshold or 0, 0, 1)
    if image_size is not None:
        check_input_size("image_size", image_size)
    stored = read_model(path)
    given: dict[str, Any] = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "image_size": image_size,
    }
    card = replace(stored.card, **{name: value for name, value in given.items() if value is not None})
    return Detector(TorchBackend(stored.network(), device), card, multi_label=multi_label)
