"""Running an export in OpenVINO."""

import copy
import threading
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.runtime.backend import Backend, divide_cores
from lightning_uwdet.runtime.engines import openvino_core
from lightning_uwdet.runtime.export_metadata import OUTPUTS, fixed_canvas, from_metadata

# A network compiled for one shape is a fifth faster than one for any, which repays compiling after this many calls.
_CALLS_TO_SPECIALISE = 50
_MAX_SPECIALISED = 3

# OpenVINO's bindings set up NumPy in a process's first inference, and deadlock if two threads get there together.
_first_inference, _has_inferred = threading.Lock(), threading.Event()


class OpenVinoBackend(Backend):
    """A model that is compiled on first use, when the shape of its input is known.

    Args:
        path: An `.xml` that `export` wrote.
        device: An OpenVINO device such as `gpu` or `npu`. By default the CPU.
    """

    def __init__(self, path: Path, device: str | None = None) -> None:
        self._core = openvino_core()
        self._device = (device or "cpu").upper()
        if self._device != "CPU":
            self._check_device()
        try:
            self._model = self._core.read_model(path)
        except RuntimeError as error:
            raise UwdetError("it or its .bin is damaged, cut short or of another kind.") from error
        # Where OpenVINO keeps the metadata of the ONNX graph that a model was made from.
        entries = dict(self._model.get_rt_info().items()).get("framework", {})
        self.card, self.needs_nms = from_metadata({key: value.astype(str) for key, value in entries.items()})
        shape = self._model.input().partial_shape
        self.canvas = fixed_canvas([side.get_length() if side.is_static else None for side in shape])
        self._configure({"PERFORMANCE_HINT": "LATENCY"})

    def for_throughput(self) -> Self:
        backend = copy.copy(self)
        backend.lanes, threads = divide_cores(usable_cores())
        streams = {"NUM_STREAMS": backend.lanes, "INFERENCE_NUM_THREADS": backend.lanes * threads}
        backend._configure({"PERFORMANCE_HINT": "THROUGHPUT"} | (streams if self._device == "CPU" else {}))
        return backend

    def __call__(self, canvases: Array) -> tuple[Array, Array]:
        compiled, idle_requests = self._compiled_for(canvases.shape)
        with self._lock:
            request = idle_requests.pop() if idle_requests else compiled.create_infer_request()
        with nullcontext() if _has_inferred.is_set() else _first_inference:
            outputs = request.infer([canvases], share_inputs=True)
            _has_inferred.set()
        idle_requests.append(request)
        return outputs[OUTPUTS[0]], outputs[OUTPUTS[1]]

    def _check_device(self) -> None:
        devices = [name.lower() for name in self._core.available_devices]
        if not any(self._device.lower() in (name, name.partition(".")[0]) for name in devices):
            raise unknown_choice("OpenVINO device", self._device.lower(), devices)

    def _configure(self, settings: dict[str, Any]) -> None:
        # Left alone, OpenVINO computes in 16 bits on some CPUs, and ties its threads to cores that decoding needs too.
        on_cpu = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        on_cpu["SNIPPETS_MODE"] = "DISABLE"  # the kernels that it generates give wrong boxes for some blocks and shapes
        self._settings = settings | (on_cpu if self._device == "CPU" else {})
        self._compiled: dict[tuple[int, ...] | None, tuple[Any, list[Any]]] = {}
        self._calls: Counter[tuple[int, ...]] = Counter()
        self._lock = threading.Lock()

    def _compiled_for(self, shape: tuple[int, ...]) -> tuple[Any, list[Any]]:
        """Return a compiled model and its idle requests: for this shape if it came first or is common, else for any."""
        with self._lock:
            self._calls[shape] += 1
            is_common = self._calls[shape] >= _CALLS_TO_SPECIALISE and len(self._compiled) <= _MAX_SPECIALISED
            is_own = shape in self._compiled or is_common or not self._compiled or self._device != "CPU"
            key = shape if is_own else None
            if key not in self._compiled:
                model = self._model.clone()
                if key:
                    model.reshape(list(key))
                self._compiled[key] = self._core.compile_model(model, self._device, self._settings), []
            return self._compiled[key]
