"""The `predict` verb."""

from dataclasses import asdict

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.prediction import predict


def run(invocation: Invocation) -> None:
    """Detect, and end with a non-zero status if any file could not be read in full."""
    result = invocation.call(predict)
    images, frames = len(result.found), sum(video.frames for video in result.videos.values())
    detections = sum(map(len, result.found.values())) + sum(video.detections for video in result.videos.values())
    videos = {name: asdict(video) | {"missing_seconds": video.missing_seconds} for name, video in result.videos.items()}
    pictures = [f"{images} images"] * bool(images or not videos) + [f"{frames} frames of video"] * bool(videos)
    invocation.report(
        {"output": result.output, "images": images, "frames": frames, "detections": detections}
        | {"videos": videos, "failed": result.failed},
        f"{detections} detections in {' and '.join(pictures)}. Results are in {result.output}",
    )
    if result.failed:
        tables = sorted({"videos.csv" if name in videos else "images.csv" for name in result.failed})
        raise UwdetError(f"{len(result.failed)} files could not be read in full; see {' and '.join(tables)}.")
