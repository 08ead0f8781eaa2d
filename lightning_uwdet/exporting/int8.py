"""Finding the INT8 model with the fewest float layers that keeps its accuracy."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.split import Split
from lightning_uwdet.exporting.checks import Scores, score
from lightning_uwdet.exporting.graph import save
from lightning_uwdet.exporting.quantizers import for_onnxruntime, for_openvino
from lightning_uwdet.exporting.sensitivity import rank_by_sensitivity
from lightning_uwdet.loading import load

logger = logging.getLogger(__name__)

_RANKING_IMAGES = 4


def write_int8(
    graph: onnx.ModelProto, path: Path, canvases: Sequence[Array], val: Split, reference: Scores, max_loss: float
) -> tuple[Scores, int]:
    """Write an INT8 model, with ever more of the sensitive convolutions in float until it scores well enough.

    Args:
        graph: The FP32 model.
        path: In a scratch folder. Its suffix says which engine.
        canvases: Give the range of each activation.
        val: Where each attempt is scored.
        reference: The source's scores there.
        max_loss: The most that either score may drop.

    Returns:
        The model's scores, and how many convolutions stay in float.
    """
    quantize = for_openvino if path.suffix == ".xml" else for_onnxruntime
    for in_float in _ever_more_layers(graph, canvases):
        rounded = quantize(graph, canvases, in_float, path.parent)
        onnx.helper.set_model_props(rounded, {entry.key: entry.value for entry in graph.metadata_props})
        save(rounded, path)
        scores = score(load(path, device="cpu"), val, "INT8")
        loss = scores.loss_against(reference)
        logger.info("INT8 with %d convolutions in float loses %.4f", len(in_float), loss)
        if loss <= max_loss:
            return scores, len(in_float)
    raise UwdetError(
        f"INT8 loses more than {max_loss} of mAP even with most layers in float. Export without --int8, score it on "
        f"more than these {len(val)} validation images, or raise --max_loss."
    )


def _ever_more_layers(graph: onnx.ModelProto, canvases: Sequence[Array]) -> Iterator[list[str]]:
    yield []
    spread = range(0, len(canvases), -(-len(canvases) // _RANKING_IMAGES))
    ranking = rank_by_sensitivity(graph, [canvases[index] for index in spread])
    for share in (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4):
        yield ranking[: round(share * len(ranking))]
