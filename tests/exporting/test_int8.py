"""A network with one layer that 8 bits ruin: its input holds a huge value beside the small ones that matter."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from lightning_uwdet import Detections, UwdetError, load
from lightning_uwdet.core.images import write_image
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.exporting.checks import Canvases, score
from lightning_uwdet.exporting.int8 import write_int8
from lightning_uwdet.exporting.sensitivity import rank_by_sensitivity
from tests.models import COLOURS, write_colour_model

FRAGILE = {"/network/6", "/network/7"}


@pytest.fixture
def case(tmp_path):
    graph = onnx.load(write_colour_model(tmp_path / "fp32.onnx", 64))
    nodes = graph.graph.node
    index, mixing = next((index, node) for index, node in enumerate(nodes) if node.op_type == "Conv")
    gains = {6: [1e4, 1, 1], 7: [1e-4, 1, 1]}
    for layer in range(16):
        name, weights = f"/network/{layer}", np.diag(gains.get(layer, [1, 1, 1])).astype("f")[:, :, None, None]
        graph.graph.initializer.append(numpy_helper.from_array(weights, f"weights{layer}"))
        nodes.insert(index + layer, helper.make_node("Conv", [mixing.input[0], f"weights{layer}"], [name + "o"], name))
        mixing.input[0] = name + "o"
    for number, node in enumerate(nodes):
        node.name = node.name or f"/decoding{number}"
    onnx.save(graph, tmp_path / "fp32.onnx")

    image = np.zeros((64, 64, 3), np.uint8)
    boxes = np.array([[4, 4, 20, 20], [30, 8, 50, 24], [12, 36, 40, 56]])
    for channel, (left, top, right, bottom) in enumerate(boxes):
        image[top:bottom, left:right, channel] = 255
    write_image(tmp_path / "scene.png", image)
    split = Split(
        (LabelledImage(tmp_path / "scene.png", 64, 64, Detections(boxes, np.arange(3)), 0),), COLOURS, (0, 1, 2)
    )
    detector = load(tmp_path / "fp32.onnx")
    return graph, Canvases(detector, split, 4), split, score(detector, split, "fp32")


def test_the_fragile_layers_are_found(case):
    graph, canvases, _, _ = case
    assert set(rank_by_sensitivity(graph, canvases)[:2]) == FRAGILE


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_they_stay_in_float_and_the_accuracy_with_them(case, suffix, tmp_path):
    graph, canvases, split, reference = case
    assert reference.map == pytest.approx(1)
    _, float_layers = write_int8(graph, tmp_path / f"int8{suffix}", canvases, split, reference, 0.01)
    assert float_layers == len(FRAGILE)
    assert score(load(tmp_path / f"int8{suffix}"), split, "int8").map == pytest.approx(1)


def test_a_loss_that_cannot_be_avoided_is_an_error(case, tmp_path):
    graph, canvases, split, reference = case
    with pytest.raises(UwdetError, match="even with most layers in float"):
        write_int8(graph, tmp_path / "int8.onnx", canvases, split, type(reference)(1.5, 1.5), 0.01)
