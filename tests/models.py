"""A detector that needs neither torch nor training, for running real commands on generated pictures."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.runtime.export_metadata import to_metadata

COLOURS = ("red", "green", "blue")
_REACH = 65


def write_colour_model(path, image_size=128):
    """Write an ONNX export that finds patches of pure red, green and blue, with a score of 0.9.

    On the canvas, a patch must be 4 to 32 pixels across, and more than 32 from the next of its colour.
    """
    constants = {
        "mixing": (2 * np.eye(3, dtype="f")[:, :, None, None] - 1) / 255,
        "half": np.float32(0.5),
        "one": np.float32(1),
        "far": np.float32(10_000),
        "score": np.float32(0.9),
        "eye": np.eye(3, dtype="f").reshape(1, 3, 1, 1, 3),
        "last": np.array([4]),
        "as_boxes": np.array([0, -1, 4]),
        "as_scores": np.array([0, -1, 3]),
        "across": np.array(3),
        "down": np.array(2),
    }
    nodes = []

    def node(kind, *inputs, name=None, **attributes):
        name = name or f"{kind}{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def window_maximum(values):
        rows = node("MaxPool", values, kernel_shape=[1, _REACH], strides=[1, 4], pads=[0, _REACH // 2] * 2)
        return node("MaxPool", rows, kernel_shape=[_REACH, 1], strides=[4, 1], pads=[_REACH // 2, 0] * 2)

    planes = node("Cast", node("Transpose", "images", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    mask = node("Cast", node("Greater", node("Conv", planes, "mixing"), "half"), to=TensorProto.FLOAT)
    ones = node("Max", mask, "one")
    starts, ends = [], []
    for axis in ("across", "down"):
        position = node("CumSum", ones, axis)  # of each pixel's far edge
        ends.append(window_maximum(node("Mul", mask, position)))
        nearest = window_maximum(node("Mul", mask, node("Sub", "far", position)))
        starts.append(node("Sub", node("Sub", "far", nearest), "one"))
    edges = node("Concat", *(node("Unsqueeze", edge, "last") for edge in (*starts, *ends)), axis=4)
    node("Reshape", edges, "as_boxes", name="boxes")
    inside = node("Mul", node("MaxPool", mask, kernel_shape=[1, 1], strides=[4, 4]), "score")
    node("Reshape", node("Mul", node("Unsqueeze", inside, "last"), "eye"), "as_scores", name="scores")

    describe = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "colours",
        [describe("images", TensorProto.UINT8, ["batch", "height", "width", 3])],
        [
            describe("boxes", TensorProto.FLOAT, ["batch", "anchors", 4]),
            describe("scores", TensorProto.FLOAT, ["batch", "anchors", 3]),
        ],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    helper.set_model_props(model, to_metadata(ModelCard("colours", COLOURS, image_size), needs_nms=True))
    onnx.save(model, path)
    return path
