"""Detecting in many files, with decoding running ahead of the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import read_image
from lightning_uwdet.runtime.detector import Detector

BATCH_SIZE = 4


def detect_files(
    detector: Detector,
    paths: Iterable[Path],
    *,
    transform: Callable[[Image], Image] | None = None,
    on_error: Callable[[Path, Exception], None] | None = None,
) -> Iterator[tuple[Path, Image, Detections]]:
    """Yield each file with its pixels and detections, in order. Only two batches are in memory at a time.

    Args:
        detector: The model.
        paths: Image files.
        transform: Applied to each image first, in another thread.
        on_error: Told of each file that cannot be read, which is then skipped. Without it the error is raised.
    """

    def read(path: Path) -> Image:
        return transform(read_image(path)) if transform else read_image(path)

    remaining = iter(paths)
    ahead: deque[tuple[Path, Future[Image]]] = deque()
    with ThreadPoolExecutor(BATCH_SIZE) as pool:
        while True:
            ahead.extend((path, pool.submit(read, path)) for path in islice(remaining, 2 * BATCH_SIZE - len(ahead)))
            if not ahead:
                return
            batch = []
            for path, pixels in (ahead.popleft() for _ in range(min(BATCH_SIZE, len(ahead)))):
                try:
                    batch.append((path, pixels.result()))
                except (UwdetError, OSError) as error:
                    if on_error is None:
                        raise
                    on_error(path, error)
            found = detector.detect_batch([image for _, image in batch])
            yield from ((path, image, detections) for (path, image), detections in zip(batch, found, strict=True))
