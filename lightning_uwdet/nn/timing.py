"""Measuring the time and the memory that a network takes."""

import statistics
import time
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_uwdet.nn.network import Network, decode, to_network_input

_WARM_UP_PASSES = 3


def measure_latency_ms(network: Network, image_size: int, *, batch_size: int = 1, repeats: int = 20) -> float:
    """Return the median time from a batch of square canvases to decoded boxes, on the device that holds the network.

    The network is timed as it is given: `TorchBackend(network).network` is the form that predicts.
    """
    canvases = _example_canvases(network, image_size, batch_size)
    seconds = []
    for _ in range(_WARM_UP_PASSES + repeats):
        start = time.perf_counter()
        _infer(network, canvases)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[_WARM_UP_PASSES:])


def measure_peak_memory_mb(network: Network, image_size: int, *, batch_size: int = 1) -> float:
    """Return the most megabytes that the weights and the tensors of one such pass hold at once."""
    canvases = _example_canvases(network, image_size, batch_size)
    with _LiveTensors([canvases, *network.state_dict().values()]) as live:
        _infer(network, canvases)
    return live.peak_bytes / 1e6


class _LiveTensors(TorchDispatchMode):
    """Follows the storage behind each operator's results until it is freed. Kernels' scratch space is not seen."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self._bytes: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
        self.peak_bytes = 0
        self._add(tensors)

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self._add(result if isinstance(result, tuple | list) else [result])
        return result

    def _add(self, values: Iterable[Any]) -> None:
        for storage in (value.untyped_storage() for value in values if isinstance(value, Tensor)):
            self._bytes[storage] = storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, sum(self._bytes.values()))


def _example_canvases(network: Network, image_size: int, batch_size: int) -> Tensor:
    shape = (batch_size, image_size, image_size, 3)
    canvases = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return canvases.to(next(network.parameters()).device)


@torch.inference_mode()
def _infer(network: Network, canvases: Tensor) -> None:
    boxes, _scores = decode(network(to_network_input(canvases)), *canvases.shape[1:3])
    boxes[0, 0, 0].item()  # waits for an accelerator to finish
