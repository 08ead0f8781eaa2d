"""The `export` verb."""

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.exporting import export
from lightning_uwdet.formats.tables import Table


def run(invocation: Invocation) -> None:
    """Export, and print how the result compares with its source."""
    result = invocation.call(export)
    parity = result.parity
    lines = [
        f"In FP32, boxes are within {parity.box_pixels:.1e} pixels of the source's, and scores {parity.score:.1e}."
    ]
    rows = [
        (split, kind, scores.map, scores.map50)
        for split, by_kind in result.accuracy.items()
        for kind, scores in by_kind.items()
    ]
    if rows:
        lines.append(Table(("split", "model", "mAP50-95", "mAP50"), rows).text())
    if result.latency_ms:
        fp32, int8 = result.latency_ms["fp32"], result.latency_ms["int8"]
        lines.append(
            f"INT8, with {result.float_layers} convolutions in float, takes {int8:.1f} ms an image on this machine and "
            f"FP32 {fp32:.1f} ms.{' Here it gains nothing.' if int8 >= fp32 else ''}"
        )
    invocation.report(result.to_dict(), "\n".join([*lines, f"The model is {result.model}"]))
