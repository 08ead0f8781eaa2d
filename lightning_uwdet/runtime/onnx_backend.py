"""Running an export in ONNX Runtime."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.runtime.backend import GPU_BATCH_SIZE, Backend, divide_cores
from lightning_uwdet.runtime.engines import import_onnxruntime
from lightning_uwdet.runtime.export_metadata import INPUT, OUTPUTS, fixed_canvas, from_metadata

_PROVIDERS = {"tensorrt": "TensorrtExecutionProvider", "cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}


class OnnxBackend(Backend):
    """A session of ONNX Runtime.

    Args:
        model: An `.onnx` that `export` wrote, or its content.
        device: `cpu`, `cuda`, `cuda:N` or `tensorrt`. By default the fastest that is present.
    """

    def __init__(self, model: Path | bytes, device: str | None = None) -> None:
        self._engine = import_onnxruntime()
        # Opened from its bytes, a model cannot name other files to be read.
        self._content = model.read_bytes() if isinstance(model, Path) else model
        self._session = self._open([_PROVIDERS["cpu"]], usable_cores())
        self.card, self.needs_nms = from_metadata(self._session.get_modelmeta().custom_metadata_map)
        self.canvas = fixed_canvas(self._session.get_inputs()[0].shape)
        providers = choose_providers(device, self._engine.get_available_providers(), fixed_shape=bool(self.canvas))
        if len(providers) > 1:
            self._session = self._open(providers, usable_cores())
            if device and providers[0][0] not in self._session.get_providers():
                raise UwdetError(f"ONNX Runtime could not start the device {device!r}; its message is above.")

    def for_throughput(self) -> Self:
        backend = copy.copy(self)
        backend.lanes, threads = divide_cores(usable_cores())
        if len(self._session.get_providers()) == 1:
            backend._session = self._open([_PROVIDERS["cpu"]], threads)
        elif not self.canvas:
            backend.batch_size = GPU_BATCH_SIZE
        return backend

    def __call__(self, canvases: Array) -> tuple[Array, Array]:
        boxes, scores = self._session.run(OUTPUTS, {INPUT: canvases})
        return boxes, scores

    def _open(self, providers: Sequence[Any], threads: int) -> Any:
        options = self._engine.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3  # errors only
        options.enable_mem_pattern = False  # a plan is kept for every shape, and a folder of photos has many
        try:
            return self._engine.InferenceSession(self._content, options, providers=providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise UwdetError(f"it is damaged, cut short or of another kind ({str(error)[:200]}).") from error


def choose_providers(device: str | None, available: Sequence[str], *, fixed_shape: bool) -> list[tuple[str, Any]]:
    """Return providers with their options, best first. Each passes on to the next what it cannot run."""
    present = [name for name, provider in _PROVIDERS.items() if provider in available]
    # TensorRT spends minutes building an engine for each new shape.
    kind, _, index = (device or next(name for name in present if fixed_shape or name != "tensorrt")).partition(":")
    if kind not in present or not (index or "0").isdecimal():
        raise unknown_choice("ONNX Runtime device", str(device), present)
    options = {"device_id": int(index or 0)}
    return [(_PROVIDERS[name], {} if name == "cpu" else options) for name in present[present.index(kind) :]]
