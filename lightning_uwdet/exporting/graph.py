"""A network as an ONNX graph, and that graph as a file for either engine."""

import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.nn.network import Network, decode, to_network_input
from lightning_uwdet.runtime.engines import import_openvino, openvino_core
from lightning_uwdet.runtime.export_metadata import INPUT, OUTPUTS, to_metadata

OPSET = 17
"""Old enough for the TensorRT of older Jetsons."""

_EXAMPLE_CANVAS = (160, 96)


class _Deployed(nn.Module):
    """From bytes to boxes and scores."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, canvases: Tensor) -> tuple[Tensor, Tensor]:
        return decode(self.network(to_network_input(canvases)), canvases.shape[1], canvases.shape[2])


def trace(network: Network, card: ModelCard, canvas: tuple[int, int] | None) -> onnx.ModelProto:
    """Return a fused network's graph with its card inside: for one `(width, height)`, or for any batch and shape."""
    width, height = canvas or _EXAMPLE_CANVAS
    free_axes = {INPUT: {0: "batch", 1: "height", 2: "width"}} | {name: {0: "batch", 1: "anchors"} for name in OUTPUTS}
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what a trace may get wrong; the check against the source finds that
        try:
            # Tracing takes a tenth of the time that torch.export does, and puts no source paths into the graph.
            torch.onnx.export(
                _Deployed(network).eval(),
                (torch.zeros(1, height, width, 3, dtype=torch.uint8),),
                content,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[INPUT],
                output_names=list(OUTPUTS),
                dynamic_axes=None if canvas else free_axes,
            )
        except RuntimeError as error:
            raise UwdetError(f"the network cannot be written as ONNX: {str(error).splitlines()[0][:300]}") from error
    graph = onnx.load_from_string(content.getvalue())
    onnx.helper.set_model_props(graph, to_metadata(card, needs_nms=network.needs_nms))
    return graph


def save(graph: onnx.ModelProto, path: Path) -> None:
    """Write `path` as ONNX; or, if it ends in `.xml`, for OpenVINO, with the weights in a `.bin` beside it."""
    if path.suffix != ".xml":
        path.write_bytes(graph.SerializeToString())
        return
    try:
        model = openvino_core().read_model(io.BytesIO(graph.SerializeToString()))
    except RuntimeError as error:
        raise UwdetError(f"OpenVINO cannot take this network; try --format onnx. It says: {error}") from error
    import_openvino().save_model(model, path, compress_to_fp16=False)
