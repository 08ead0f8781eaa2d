"""The optimiser, its parameter groups, and its rate at each moment of a run."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from lightning_uwdet.core.errors import check_range, unknown_choice
from lightning_uwdet.nn.network import Network
from lightning_uwdet.training.muon import Muon, MuSGD

Schedule = Literal["linear", "cosine", "constant"]
WARMUP_MOMENTUM = 0.8

_REMAINING = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "constant": lambda progress: 1.0,
}
_OPTIMIZERS: dict[str, Any] = {"muon": Muon, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD, "musgd": MuSGD}


@dataclass
class Optimization:
    """How weights are updated.

    Args:
        optimizer: `muon` (AdamW for vectors), `adamw`, `sgd` (Nesterov) or `musgd`.
        learning_rate: The peak rate.
        backbone_rate_factor: Multiplies the rate of the backbone's pretrained weights. Other pretrained weights get
            its square root.
        frozen_statistics: A pretrained timm backbone keeps its BatchNorm statistics.
        frozen_stages: So many of its first stages (`stem`, `p2`, ...) do not train, unless a freezing phase names them.
        final_rate_factor: The rate at the end, as a share of the peak.
        schedule: How the rate falls from the one to the other.
        momentum: SGD's momentum, or AdamW's first beta.
        weight_decay: Not applied to biases or to normalisation layers.
        warmup_epochs: The rate rises from zero over this many epochs.
        warmup_min_steps: But over at least this many batches.
        warmup_max_share: And within this share of the run, however short that is.
        warmup_bias_rate: The rate at which biases start instead of zero.
        max_gradient_norm: Gradients are clipped to this total norm, unless the Trainer clips them; 0 for never.
        average_decay: The moving average of the weights is what is validated and saved; 0 for no averaging.
        average_ramp_steps: The decay rises from zero with this time constant.
        class_gain: The weight of the class loss, beside 7.5 for boxes and 1.5 for distances.
    """

    optimizer: Literal["muon", "adamw", "sgd", "musgd"] = "muon"
    learning_rate: float = 0.008
    backbone_rate_factor: float = 0.035
    frozen_statistics: bool = True
    frozen_stages: int = 2
    final_rate_factor: float = 0.01
    schedule: Schedule = "linear"
    momentum: float = 0.9
    weight_decay: float = 0.01
    warmup_epochs: float = 3.0
    warmup_min_steps: int = 100
    warmup_max_share: float = 0.05
    warmup_bias_rate: float = 0.0
    max_gradient_norm: float = 10.0
    average_decay: float = 0.99
    average_ramp_steps: int = 100
    class_gain: float = 1.0

    def __post_init__(self) -> None:
        for kind, choices in (("optimizer", _OPTIMIZERS), ("schedule", _REMAINING)):
            if getattr(self, kind) not in choices:
                raise unknown_choice(kind, getattr(self, kind), choices)
        shares = ("final_rate_factor", "momentum", "warmup_max_share", "average_decay")
        for name, value in vars(self).items():
            if not isinstance(value, str):
                check_range(f"optimization.{name}", value, 0, 1 if name in shares else math.inf)


class Span(NamedTuple):
    """The stretch of a run that one warm-up and one schedule cover: all of it, or a freezing phase.

    Attributes:
        settings: Those that hold in it.
        start: As a share of the run.
        end: Likewise.
        first_batch: How many batches came before it.
    """

    settings: Optimization
    start: float = 0.0
    end: float = 1.0
    first_batch: int = 0


def build_optimizer(network: Network, settings: Optimization, *, fused: bool) -> torch.optim.Optimizer:
    """Group the parameters by how they are treated. Frozen ones are included, so that the groups never change."""
    members = defaultdict(list)
    for name, parameter in network.named_parameters():
        module_name, _, leaf = name.rpartition(".")
        module = network.get_submodule(module_name)
        is_norm = "Norm" in type(module).__name__
        role = "bias" if leaf == "bias" else "norm" if is_norm else "weight"
        # In Muon, a depthwise kernel's rows and a last layer's rows are unrelated to each other.
        is_mixing = getattr(module, "groups", 1) == 1 and not ("_towers." in name and module.bias is not None)
        is_matrix = role == "weight" and parameter.ndim > 1 and (settings.optimizer == "musgd" or is_mixing)
        caution = (1.0 if name.startswith("backbone.") else 0.5) if name in network.pretrained_names else 0.0
        members[role, is_matrix, caution, ".class_towers." in name].append(parameter)
    groups = [
        {"params": parameters, "role": role, "matrices": is_matrix, "caution": caution, "classifier": classifier}
        for (role, is_matrix, caution, classifier), parameters in members.items()
    ]
    options: dict[str, Any] = {"fused": True} if fused else {"foreach": True}
    if "sgd" in settings.optimizer:
        # torch's fused SGD cannot start the momentum of some weights later than others', as unfreezing does.
        options = {"foreach": True, "momentum": WARMUP_MOMENTUM, "nesterov": True}
    return _OPTIMIZERS[settings.optimizer](groups, lr=settings.learning_rate, **options)


def apply_schedule(optimizer: torch.optim.Optimizer, span: Span, progress: float, batch: int, per_epoch: int) -> float:
    """Set every group's rate, momentum and decay for this moment, and return the base rate.

    They are set afresh at each step, so a resumed run follows its current settings and a time budget needs no count
    of steps.

    Args:
        optimizer: From `build_optimizer`.
        span: The current stretch of the run.
        progress: The share of the run that is done.
        batch: How many batches are done.
        per_epoch: Batches in an epoch.
    """
    settings = span.settings
    within = min(max((progress - span.start) / max(span.end - span.start, 1e-9), 0.0), 1.0)
    warmup_batches = max(settings.warmup_epochs * per_epoch, settings.warmup_min_steps, 1)
    by_batches = (batch + 1 - span.first_batch) / warmup_batches if settings.warmup_epochs else 1.0
    warmth = min(max(by_batches, within / max(settings.warmup_max_share, 1e-9)), 1.0)
    floor = settings.final_rate_factor
    rate = settings.learning_rate * (floor + (1 - floor) * _REMAINING[settings.schedule](within))
    for group in optimizer.param_groups:
        factor = settings.backbone_rate_factor ** group["caution"]
        factor *= 3 if group["classifier"] and settings.optimizer == "musgd" else 1
        cold_rate = settings.warmup_bias_rate if group["role"] == "bias" else 0.0
        group["lr"] = warmth * rate * factor + (1 - warmth) * cold_rate
        group["weight_decay"] = settings.weight_decay if group["role"] == "weight" else 0.0
        group["muon_momentum"] = warmth * settings.momentum + (1 - warmth) * min(WARMUP_MOMENTUM, settings.momentum)
        if "betas" in group:
            group["betas"] = (settings.momentum, 0.999)
        else:
            group["momentum"] = group["muon_momentum"]
    return warmth * rate
