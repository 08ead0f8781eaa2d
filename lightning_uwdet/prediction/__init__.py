"""The `predict` verb: detections for images, videos and streams."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.loading import load
from lightning_uwdet.prediction.job import Job
from lightning_uwdet.prediction.outputs import Outputs
from lightning_uwdet.prediction.records import Prediction, VideoResult
from lightning_uwdet.prediction.sources import find_sources
from lightning_uwdet.runtime.tiling import Tiling
from lightning_uwdet.video.deployments import Join
from lightning_uwdet.video.streams import without_secrets
from lightning_uwdet.video.times import Window

__all__ = ["Prediction", "VideoResult", "predict"]


def predict(
    model: str | Path,
    source: str | Path,
    output: str | Path | None = None,
    *,
    draw: bool = True,
    yolo: bool = False,
    viame: bool = False,
    start: str | float = 0,
    duration: str | float | None = None,
    rate: float | None = None,
    join: Join = "chapters",
    tile: int | None = None,
    tile_overlap: float = 0.2,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    image_size: int | None = None,
    device: str | None = None,
) -> Prediction:
    """Detect objects in images, videos or a stream, and write `detections.csv`, COCO results and drawn copies.

    Args:
        model: A `.ckpt`, an Ultralytics `.pt`, an `.onnx` or an OpenVINO `.xml`.
        source: An image, a video, a folder that is searched with its subfolders, or a stream's URL.
        output: A new or empty folder. By default `runs/predict-N`.
        draw: Also write each image and video with its boxes.
        yolo: Also write YOLO labels.
        viame: Also write VIAME CSV.
        start: Where to begin in each video: seconds, or a time such as 1:30 or 00:01:30.
        duration: How much of each video to analyse. By default all, and a stream until Ctrl-C.
        rate: Frames a second to analyse. By default every frame.
        join: Which files are one video: a GoPro's `chapters`, all those of a `folder`, or `none`.
        tile: Look at large pictures in square tiles of this many pixels, as well as whole.
        tile_overlap: The least fraction of a tile that its neighbour shares.
        score_threshold: Overrides the model's, as do the next two.
        iou_threshold: The overlap above which the weaker of two boxes of a class is dropped.
        image_size: The long side to which images, or tiles, are scaled.
        device: Such as `cpu` or `cuda:1`. By default a CUDA GPU where there is one, but the CPU for OpenVINO.
    """
    window = Window.parse(start, duration, rate)
    tiling = None if tile is None else Tiling(tile, tile_overlap)
    sources = find_sources(source, join)
    if sources.has_video:  # PyAV is slow to import, and an extra
        from lightning_uwdet.video.live import read_stream
        from lightning_uwdet.video.reading import read_window
    detector = load(
        model, score_threshold=score_threshold, iou_threshold=iou_threshold, image_size=image_size, device=device
    )
    stop = threading.Event()
    live = read_stream(sources.url, window, stop) if sources.url else None
    result = Prediction(output_folder(output, "predict"), {}, {})
    with _set_by_ctrl_c(stop), Outputs(result, sources, detector.card, yolo=yolo, viame=viame) as outputs:
        job = Job(detector, tiling, draw, result, outputs, stop)
        if sources.images:
            job.analyse_images(sources.images)
        for video in sources.videos:
            if not stop.is_set():
                job.analyse_video(video.name, [path.name for path in video.files], read_window(video, window))
        if live:
            job.analyse_video("stream", [without_secrets(str(source))], live, is_live=True)
    if stop.is_set() and not live:
        raise KeyboardInterrupt
    return result


@contextmanager
def _set_by_ctrl_c(stop: threading.Event) -> Iterator[None]:
    """Make the first Ctrl-C a request to stop, so that it cannot land in the middle of a write."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop.set()

    signal.signal(signal.SIGINT, request_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
