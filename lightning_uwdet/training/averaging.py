"""The moving average of a network's weights."""

import copy
import math

import torch

from lightning_uwdet.nn.network import Network


class WeightAverage:
    """Follows a network in training. It is no `nn.Module`, so optimisers and DDP do not see it.

    Lightning's `WeightAveraging` silently saves and tests the raw weights in some cases, and belongs to one of its two
    packages.

    Attributes:
        network: The average, BatchNorm statistics included, in evaluation mode.
        updates: Steps since the ramp last started.
    """

    def __init__(self, trained: Network) -> None:
        self.network = copy.deepcopy(trained).eval().requires_grad_(False)
        self.updates = 0
        pairs = zip(self.network.state_dict().values(), trained.state_dict().values(), strict=True)
        by_kind: dict[bool, tuple[list[torch.Tensor], list[torch.Tensor]]] = {True: ([], []), False: ([], [])}
        for average, current in {pair[0].data_ptr(): pair for pair in pairs}.values():  # a shared weight counts once
            by_kind[average.is_floating_point()][0].append(average)
            by_kind[average.is_floating_point()][1].append(current)
        self._floats, self._counters = by_kind[True], by_kind[False]

    def update(self, decay: float, ramp_steps: int) -> None:
        """Move towards the trained weights. The decay ramps up, so that the random start is soon forgotten."""
        self.updates += 1
        torch._foreach_lerp_(*self._floats, 1 - decay * -math.expm1(-self.updates / max(ramp_steps, 1e-9)))
        torch._foreach_copy_(*self._counters)

    def share_statistics(self) -> None:
        """Give all ranks the first one's BatchNorm statistics, which are the ones saved."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)
