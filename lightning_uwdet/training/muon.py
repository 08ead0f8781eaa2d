"""Optimisers that orthogonalise the updates of weight matrices (Jordan et al., Muon, 2024).

Parameter groups marked `matrices` get that update. Everything else is left to the torch optimiser underneath.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def orthogonalize(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Bring each tensor's singular values near 1, with one row per output channel, by five Newton-Schulz steps."""
    by_shape = defaultdict(list)
    for index, tensor in enumerate(tensors):
        by_shape[tensor.shape].append(index)
    results = list(tensors)
    for shape, members in by_shape.items():
        x = torch.stack([tensors[index] for index in members]).flatten(2)
        is_tall = x.shape[1] > x.shape[2]
        x = (x.mT if is_tall else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
        # Most CPUs only emulate bfloat16.
        x = x.bfloat16() if x.is_cuda else x
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
        for index, result in zip(members, (x.mT if is_tall else x).float().unflatten(2, shape[1:]), strict=True):
            results[index] = result
    return results


class _Orthogonalizing(torch.optim.Optimizer):
    """Takes the orthogonal step before the step of the next class in line."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                if group["matrices"] and weights:
                    self._apply(group, weights, orthogonalize(self._look_ahead(weights, group["muon_momentum"])))
        super().step()
        return loss

    def _look_ahead(self, weights: list[Tensor], momentum: float) -> Sequence[Tensor]:
        """Update each weight's running mean of gradients, and return its Nesterov extrapolation."""
        for weight in weights:
            if "muon_mean" not in self.state[weight]:
                self.state[weight]["muon_mean"] = torch.zeros_like(weight)
        means, gradients = [self.state[weight]["muon_mean"] for weight in weights], [w.grad for w in weights]
        torch._foreach_lerp_(means, gradients, 1 - momentum)  # type: ignore[arg-type]
        return torch._foreach_lerp(gradients, means, momentum)  # type: ignore[arg-type]

    def _apply(self, group: dict[str, Any], weights: list[Tensor], directions: list[Tensor]) -> None:
        raise NotImplementedError


class MuSGD(_Orthogonalizing, torch.optim.SGD):
    """YOLO26's optimiser: an orthogonal step at a fifth of the rate, and a Nesterov SGD step on top."""

    def _apply(self, group: dict[str, Any], weights: list[Tensor], directions: list[Tensor]) -> None:
        for weight, direction in zip(weights, directions, strict=True):
            weight.sub_(direction, alpha=0.2 * group["lr"] * max(1, weight.shape[-2] / weight.shape[-1]) ** 0.5)


class Muon(_Orthogonalizing, torch.optim.AdamW):
    """Orthogonal steps for matrices, scaled to the size of AdamW's so that one rate serves both; AdamW for the rest."""

    def _apply(self, group: dict[str, Any], weights: list[Tensor], directions: list[Tensor]) -> None:
        for weight, direction in zip(weights, directions, strict=True):
            longer_side = max(len(weight), weight.numel() // len(weight))
            weight.sub_(direction, alpha=0.2 * group["lr"] * longer_side**0.5)
            weight.grad = None  # so that AdamW passes over it
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        # AdamW expects a step count in every state, and matrices have none.
        torch.optim.Optimizer.__setstate__(self, state)
