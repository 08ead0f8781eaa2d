"""Which of a graph's convolutions suffer most from 8 bits."""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.runtime.onnx_backend import OnnxBackend

_BOX_SCALE = 32
"""A box that is off by this many pixels counts as much as its whole score."""


def convolutions(graph: onnx.ModelProto) -> list[str]:
    """Return the names of the nodes that hold nearly all weights and arithmetic."""
    return [node.name for node in graph.graph.node if node.op_type == "Conv"]


def rank_by_sensitivity(graph: onnx.ModelProto, canvases: Sequence[Array]) -> list[str]:
    """Round each convolution alone to 8 bits, and return them in the order of the harm to the outputs, worst first."""

    def outputs(model: onnx.ModelProto) -> list[tuple[Array, Array]]:
        return list(map(OnnxBackend(model.SerializeToString(), "cpu"), canvases))

    exact = outputs(graph)

    def harm(name: str) -> float:
        total = 0.0
        for (boxes, scores), (true_boxes, true_scores) in zip(outputs(_rounded(graph, name)), exact, strict=True):
            shifts = (boxes - true_boxes) * true_scores.max(axis=2, keepdims=True) / _BOX_SCALE
            total += float(np.square(scores - true_scores).sum() + np.square(shifts).sum())
        return total

    return sorted(convolutions(graph), key=harm, reverse=True)


def _rounded(graph: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Return a copy in which one convolution's input, weights and output take only 256 values."""
    model = copy.deepcopy(graph)
    nodes = model.graph.node
    index, node = next((index, node) for index, node in enumerate(nodes) if node.name == name)
    for stored in [tensor for tensor in model.graph.initializer if tensor.name == node.input[1]]:
        weights = numpy_helper.to_array(stored)
        step = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True) / 127 + np.float32(1e-20)
        model.graph.initializer.append(numpy_helper.from_array((weights / step).round() * step, "rounded_weights"))
        node.input[1] = "rounded_weights"
    source, target = node.input[0], node.output[0]
    node.input[0], node.output[0] = "rounded_input", "exact_output"
    # A ReLU is folded into the convolution, and leaves all 256 values to what it lets through.
    is_clipped = any(other.op_type == "Relu" and target in other.input for other in nodes)
    clipping = helper.make_node("Relu" if is_clipped else "Identity", ["exact_output"], ["clipped_output"])
    for added in reversed([clipping, *_rounding("clipped_output", target)]):
        nodes.insert(index + 1, added)
    for added in reversed(_rounding(source, "rounded_input")):
        nodes.insert(index, added)
    return model


def _rounding(source: str, target: str) -> list[onnx.NodeProto]:
    coded = [f"{target}_{part}" for part in ("bytes", "step", "zero")]
    return [
        helper.make_node("DynamicQuantizeLinear", [source], coded),
        helper.make_node("DequantizeLinear", coded, [target]),
    ]
