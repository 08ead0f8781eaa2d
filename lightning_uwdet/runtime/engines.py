"""Importing the inference engines, each of which sends telemetry unless it is told not to beforehand."""

import os
from importlib import import_module
from typing import Any

from lightning_uwdet.core.extras import needs_extra


def import_openvino() -> Any:
    """Return the `openvino` module."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    with needs_extra("openvino"):
        return import_module("openvino")


def import_onnxruntime() -> Any:
    """Return the `onnxruntime` module."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with needs_extra("onnx"):
        return import_module("onnxruntime")
