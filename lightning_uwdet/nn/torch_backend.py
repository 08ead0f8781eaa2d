"""Running a network for a `Detector`."""

import torch

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.network import Network, decode, to_network_input
from lightning_uwdet.runtime.backend import Backend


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

    @torch.inference_mode()
    def __call__(self, canvases: Array) -> tuple[Array, Array]:
        outputs = self.network(to_network_input(torch.from_numpy(canvases).to(self.device)))
        boxes, scores = decode(outputs, canvases.shape[1], canvases.shape[2])
        return boxes.cpu().numpy(), scores.cpu().numpy()
