"""Opening a model file for prediction."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError, check_range, existing_path
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.core.letterbox import check_input_size
from lightning_uwdet.core.memory import collector_paused
from lightning_uwdet.runtime.backend import Backend
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.runtime.onnx_backend import OnnxBackend
from lightning_uwdet.runtime.openvino_backend import OpenVinoBackend

_EXPORT_BACKENDS: dict[str, type[OnnxBackend | OpenVinoBackend]] = {".onnx": OnnxBackend, ".xml": OpenVinoBackend}


def load(
    path: str | Path,
    *,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    image_size: int | None = None,
    multi_label: bool = False,
    device: str | None = None,
) -> Detector:
    """Open a model. No code from the file runs, and nothing is downloaded.

    Args:
        path: A `.ckpt` or an Ultralytics `.pt`; or, without torch, an `.onnx` or an OpenVINO `.xml` from `export`.
        score_threshold: Overrides the model card's, as do the next two.
        iou_threshold: The overlap above which the weaker of two boxes of a class is dropped.
        image_size: The long side to which images are scaled.
        multi_label: Report every class of a box that passes the threshold, as mAP is scored, not only its best.
        device: Such as `cpu` or `cuda:1`. By default a CUDA GPU where there is one, but the CPU for OpenVINO.
    """
    check_range("score_threshold", score_threshold or 0, 0, 1)
    check_range("iou_threshold", iou_threshold or 0, 0, 1)
    if image_size is not None:
        check_input_size("image_size", image_size)
    path = model_files(path)[0]
    backend, card = _open_export(path, device) if is_export(path) else _open_checkpoint(path, device)
    if backend.canvas and (image_size or 0) > max(backend.canvas):
        raise UwdetError(
            f"{path.name} takes {backend.canvas[0]} x {backend.canvas[1]} pixels only, so image_size cannot be "
            f"{image_size}. Export it again without --shape."
        )
    given: dict[str, Any] = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "image_size": image_size,
    }
    card = replace(card, **{name: value for name, value in given.items() if value is not None})
    return Detector(backend, card, multi_label=multi_label)


def is_export(path: str | Path) -> bool:
    """Return whether the file's suffix is that of an export."""
    return Path(path).suffix.lower() in _EXPORT_BACKENDS


def model_files(path: str | Path) -> list[Path]:
    """Return the files that make up a model: OpenVINO keeps the weights beside the `.xml`."""
    path = existing_path(path, "model")
    is_openvino = path.suffix.lower() == ".xml"
    return [path, existing_path(path.with_suffix(".bin"), "the model's weights file")] if is_openvino else [path]


def require_checkpoint(path: str | Path, verb: str) -> None:
    """Raise unless `path` is a model whose layers can be reached."""
    if is_export(path):
        raise UwdetError(f"`{verb}` needs the .ckpt or Ultralytics .pt that {Path(path).name} was exported from.")


def _open_export(path: Path, device: str | None) -> tuple[Backend, ModelCard]:
    try:
        backend = _EXPORT_BACKENDS[path.suffix.lower()](path, device)
    except UwdetError as error:
        raise UwdetError(f"cannot open {str(path)!r}: {error}") from error
    return backend, backend.card


def _open_checkpoint(path: Path, device: str | None) -> tuple[Backend, ModelCard]:
    with needs_extra(), collector_paused():
        from lightning_uwdet.nn.model_files import read_model
        from lightning_uwdet.nn.torch_backend import TorchBackend

        stored = read_model(path)
        return TorchBackend(stored.network(), device), stored.card
