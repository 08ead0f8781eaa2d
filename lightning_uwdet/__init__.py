"""Lightweight underwater object detection in PyTorch Lightning."""

from importlib import import_module
from typing import Any

from lightning_uwdet.core.version import VERSION as __version__

# Imported on first use, so that code which needs no torch never loads it.
_MODULE_OF = {
    "Augmentation": "data.augmentation",
    "Blocks": "nn.slots",
    "DetectionDataModule": "training.components",
    "DetectionModule": "training.components",
    "Detections": "core.detections",
    "Detector": "runtime.detector",
    "Optimization": "training.optimization",
    "Phase": "training.freezing",
    "ProgressiveFreezing": "training.components",
    "UwdetError": "core.errors",
    "audit": "auditing",
    "build_block": "nn.blocks",
    "calibrate": "calibration",
    "count": "counting",
    "decode_payload": "monitoring.payloads",
    "evaluate": "evaluation",
    "explain": "explanation",
    "export": "exporting",
    "export_records": "monitoring.spreadsheets",
    "list_blocks": "nn.blocks",
    "load": "loading",
    "monitor": "monitoring.monitor",
    "predict": "prediction",
    "profile": "profiling",
    "review": "counting",
    "run_study": "study",
    "split": "splitting",
    "trust_module": "core.trust",
}

__all__ = ["__version__", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
