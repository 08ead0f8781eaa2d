"""The `predict` verb."""

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.prediction import predict


def run(invocation: Invocation) -> None:
    """Detect, and end with a non-zero status if any file could not be read."""
    result = invocation.call(predict)
    images, detections = len(result.found), sum(map(len, result.found.values()))
    invocation.report(
        {"output": result.output, "images": images, "detections": detections, "failed": result.failed},
        f"{detections} detections in {images} images. Results are in {result.output}",
    )
    if result.failed:
        raise UwdetError(f"{len(result.failed)} files could not be read; images.csv lists them.")
