"""Running a network for a `Detector`."""

import copy
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import torch

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.nn.network import Network, decode, to_network_input
from lightning_uwdet.runtime.backend import GPU_BATCH_SIZE, Backend, divide_cores

_CPU_BATCH_SIZE = 4


class TorchBackend(Backend):
    """A fused, channels-last copy of a network on one device.

    Args:
        network: Left as it is.
        device: By default a CUDA GPU where there is one.
    """

    def __init__(self, network: Network, device: str | None = None) -> None:
        try:
            self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.empty(0, device=self.device)
        except (RuntimeError, AssertionError) as error:
            raise UwdetError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from error
        self.network: Network = network.fused().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.needs_nms = network.needs_nms
        self._turn: AbstractContextManager[object] = nullcontext()

    def for_throughput(self) -> Self:
        """Run one batch at a time on all of torch's threads, while the other lanes decode."""
        backend = copy.copy(self)
        backend.batch_size = _CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        backend.lanes, backend._turn = max(divide_cores(usable_cores())[0], 2), threading.Lock()
        return backend

    @torch.inference_mode()
    def __call__(self, canvases: Array) -> tuple[Array, Array]:
        with self._turn:
            outputs = self.network(to_network_input(torch.from_numpy(canvases).to(self.device)))
            boxes, scores = decode(outputs, canvases.shape[1], canvases.shape[2])
        return boxes.cpu().numpy(), scores.cpu().numpy()
