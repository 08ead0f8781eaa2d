"""Rounding a graph to 8 bits, in the form that each engine runs fast."""

import copy
import io
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import onnx

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.runtime.engines import import_onnxruntime, import_openvino
from lightning_uwdet.runtime.export_metadata import INPUT

_NETWORK = "/network/"
"""How the names of the network's own nodes begin. The others decode boxes, which 8 bits would put on a coarse grid."""


def for_openvino(
    graph: onnx.ModelProto, canvases: Sequence[Array], in_float: Collection[str], scratch: Path
) -> onnx.ModelProto:
    """Quantize with NNCF, which also corrects each layer's bias for the rounding."""
    os.environ["NNCF_CI"] = "1"  # no telemetry
    import_openvino(), import_onnxruntime()
    with _silenced(), needs_extra("export"):
        import nncf

        return nncf.quantize(
            copy.deepcopy(graph),
            nncf.Dataset(canvases, lambda canvas: {INPUT: canvas}),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(canvases),
            ignored_scope=nncf.Scope(names=list(in_float), patterns=[f"^(?!{_NETWORK})"], validate=False),
        )


def for_onnxruntime(
    graph: onnx.ModelProto, canvases: Sequence[Array], in_float: Collection[str], scratch: Path
) -> onnx.ModelProto:
    """Quantize with ONNX Runtime's own tool. It runs NNCF's graphs more slowly than floats."""
    import_onnxruntime()
    from onnxruntime import quantization

    feeds = ({INPUT: canvas} for canvas in canvases)
    names = [node.name for node in graph.graph.node if node.op_type in ("Conv", "Add", "Relu", "Resize")]
    with _silenced():
        quantization.quantize_static(
            copy.deepcopy(graph),
            scratch / "rounded.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,  # signed weights overflow on x86 without VNNI
            nodes_to_quantize=[name for name in names if name.startswith(_NETWORK) and name not in in_float],
            calibration_cache_path=scratch / "ranges.json",
            extra_options={"CalibMovingAverage": True, "WeightSymmetric": False},
        )
    return onnx.load(scratch / "rounded.onnx")


@contextmanager
def _silenced() -> Iterator[None]:
    """Drop the tools' advice. Without a handler there, their calls to the root logger would configure it for good."""
    handler, disabled = logging.NullHandler(), logging.root.manager.disable
    logging.root.addHandler(handler)
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
        logging.root.removeHandler(handler)
