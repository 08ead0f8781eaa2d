"""Importing the inference engines, each of which sends telemetry unless it is told not to beforehand."""

import os
from functools import cache
from importlib import import_module
from typing import Any

from lightning_uwdet.core.extras import needs_extra


def import_openvino() -> Any:
    """Return the `openvino` module."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    with needs_extra("openvino"):
        return import_module("openvino")


@cache
def openvino_core() -> Any:
    """Return the process's one `Core`, which is never freed.

    Each Core's CPU plugin swaps in a signal stack of its own, and puts the earlier one back when it is freed. Unless
    Cores end in reverse order that is freed memory, and the next signal, such as Ctrl-C, crashes the process.
    """
    return import_openvino().Core()


def import_onnxruntime() -> Any:
    """Return the `onnxruntime` module."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with needs_extra("onnx"):
        return import_module("onnxruntime")
