"""Counting a network's parameters and operations, with fvcore."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.paper_cost import decoder_constants, paper_gflops

# Operators that fvcore has no count for, and that multiply no matrices: arithmetic per element, activations,
# reductions, pooling and moving data. Any other operator without a count is reported.
_FREE_OPERATORS = {
    *("add", "sub", "rsub", "mul", "div", "neg", "pow", "sqrt", "rsqrt", "exp", "abs", "nan_to_num"),
    *("silu", "gelu", "elu", "leaky_relu", "hardswish", "hardsigmoid", "hardtanh", "sigmoid", "tanh", "softmax"),
    *("mean", "sum", "amax", "max_pool2d", "avg_pool2d", "adaptive_max_pool2d"),
    *("pad", "unflatten", "pixel_shuffle", "index_select", "expand_as", "clone", "feature_dropout"),
}
_LEARNED_OPERATORS = ("conv", "linear", "addmm")


@dataclass(frozen=True)
class StageCost:
    """One stage's share of a `Cost`."""

    name: str
    parameters: int
    parameters_fused: int
    macs: int


@dataclass(frozen=True)
class Cost:
    """The size of a network, and the work that one square image takes once the network is fused for inference.

    Attributes:
        image_size: The side of that image.
        parameters: As trained. Like the papers, it includes the 16 constants of a binned box decoder.
        parameters_fused: With each unit's BatchNorm folded in, and without training-only towers.
        conv_macs: Multiply-accumulates of the convolutions and linear layers.
        macs: Those, plus attention products, normalisation and upsampling.
        gflops: Two for each of `macs`, in billions.
        paper_gflops: The unfused network as the debris paper counts it.
        paper_gflops_fused: The fused network as the fish paper counts it.
        stages: In the order of the network's parts.
        uncounted_operators: How often each operator ran whose cost is unknown, and so is missing from `macs`.
    """

    image_size: int
    parameters: int
    parameters_fused: int
    conv_macs: int
    macs: int
    gflops: float
    paper_gflops: float
    paper_gflops_fused: float
    stages: tuple[StageCost, ...]
    uncounted_operators: dict[str, int]


def count_parameters(module: nn.Module) -> int:
    """Count a module's parameters, frozen or not; for a whole network, as `Cost.parameters` does."""
    constants = decoder_constants(module) if isinstance(module, Network) else 0
    return sum(parameter.numel() for parameter in module.parameters()) + constants


def count_cost(network: Network, image_size: int) -> Cost:
    """Count on copies of an unfused network, which is left as it was."""
    fused = network.fused().cpu()
    operations = count_operations(fused, torch.zeros(1, 3, image_size, image_size))
    by_module, macs = operations.by_module(), int(operations.total())

    def stage_cost(path: str) -> StageCost:
        constants = decoder_constants(network) if path == "head" else 0
        plain, folded = (count_parameters(form.get_submodule(path)) + constants for form in (network, fused))
        return StageCost(path, plain, folded, int(by_module[path]))

    return Cost(
        image_size=image_size,
        parameters=count_parameters(network),
        parameters_fused=count_parameters(fused),
        conv_macs=conv_macs(operations),
        macs=macs,
        gflops=2 * macs / 1e9,
        paper_gflops=paper_gflops(network, image_size),
        paper_gflops_fused=paper_gflops(fused, image_size),
        stages=tuple(stage_cost(path) for path in _stage_paths(network)),
        uncounted_operators={
            name: calls
            for name, calls in operations.unsupported_ops().items()
            if name.removeprefix("aten::").rstrip("_") not in _FREE_OPERATORS
        },
    )


def count_operations(module: nn.Module, example: Tensor) -> Any:
    """Trace a module that is in evaluation mode, and return fvcore's `FlopCountAnalysis`, whose "flops" are MACs."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        from fvcore.nn import FlopCountAnalysis  # importing it warns that TorchScript is deprecated

        operations = FlopCountAnalysis(module, example).unsupported_ops_warnings(False).uncalled_modules_warnings(False)
        # fvcore would count nothing for these two.
        operations.set_op_handle("aten::scaled_dot_product_attention", _attention_macs)
        operations.set_op_handle("aten::_convolution_mode", _same_padded_convolution_macs)
        operations.total()
    return operations


def conv_macs(operations: Any) -> int:
    """Return the share of the convolutions and linear layers in the result of `count_operations`."""
    return int(sum(operations.by_operator()[name] for name in _LEARNED_OPERATORS))


def _stage_paths(network: Network) -> list[str]:
    backbone, neck = (
        [f"{part}.{name}" for name, _ in network.part(part).named_children()] for part in ("backbone", "neck")
    )
    return [*backbone, "context", *neck, "head"]


def _attention_macs(inputs: list[Any], _outputs: list[Any]) -> Counter[str]:
    query, key, value = (argument.type().sizes() for argument in inputs[:3])
    return Counter(attention=math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1]))


def _same_padded_convolution_macs(inputs: list[Any], outputs: list[Any]) -> Counter[str]:
    return Counter(conv=math.prod(outputs[0].type().sizes()) * math.prod(inputs[1].type().sizes()[1:]))
