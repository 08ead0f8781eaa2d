"""Comparing an export with its source: raw outputs, accuracy and speed."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightning_uwdet.analysis.accuracy import score_detections
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.split import Split
from lightning_uwdet.formats.scenes import draw_scene
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.runtime.selection import MAP_SCORE_THRESHOLD
from lightning_uwdet.runtime.splits import detect_split

_SCORE_TOLERANCE = 1e-3
_BOX_TOLERANCE_PIXELS = 0.1
_TIMED_PASSES = 20


@dataclass(frozen=True)
class Parity:
    """The largest differences between two models' outputs, over every anchor."""

    box_pixels: float
    score: float


@dataclass(frozen=True)
class Scores:
    """COCO's mAP50-95 and mAP50."""

    map: float
    map50: float

    def loss_against(self, reference: "Scores") -> float:
        """Return the larger of the two drops."""
        return max(reference.map - self.map, reference.map50 - self.map50)


def check_parity(source: Detector, exported: Detector) -> Parity:
    """Raise unless the two agree on a wide scene, a tall one and, if the export takes batches, a pair of strips."""
    random, is_fixed = np.random.default_rng(0), bool(exported.backend.canvas)
    advice = "" if is_fixed else " A block may depend on its input's size: export for one, as with --shape 640x384."
    boxes, scores = [], []
    for size, count in (((640, 360), 1), ((450, 600), 1), ((600, 150), 1 if is_fixed else 2)):
        canvases = np.stack([exported.prepare(draw_scene(random, *size)[0])[1] for _ in range(count)])
        expected = source.backend(canvases)
        try:
            actual = exported.backend(canvases)
            boxes.append(np.abs(actual[0] - expected[0]).max())
            scores.append(np.abs(actual[1] - expected[1]).max())
        except Exception as error:  # the engines' errors share no narrower base
            raise UwdetError(f"the export does not run, and was not kept.{advice} {str(error)[:300]}") from error
    parity = Parity(float(np.max(boxes)), float(np.max(scores)))
    if not (parity.box_pixels <= _BOX_TOLERANCE_PIXELS and parity.score <= _SCORE_TOLERANCE):
        raise UwdetError(
            f"the export differs from its source by {parity.box_pixels:.3g} pixels and {parity.score:.3g} in score, "
            f"and was not kept.{advice}"
        )
    return parity


def score(detector: Detector, split: Split, label: str) -> Scores:
    """Return the accuracy that `evaluate` would give."""
    card = replace(detector.card, score_threshold=MAP_SCORE_THRESHOLD)
    found = detect_split(Detector(detector.backend, card, multi_label=True), split, label)
    accuracy = score_detections(split.images, found, split.class_names)
    return Scores(accuracy.map, accuracy.map50)


def latencies_ms(detectors: Mapping[str, Detector], canvas: Array) -> dict[str, float]:
    """Return each network's median time for one canvas. They take turns, so that a busy moment hits all alike."""
    seconds: Mapping[str, list[float]] = {name: [] for name in detectors}
    for _ in range(_TIMED_PASSES):
        for name, detector in detectors.items():
            detector.backend(canvas)  # wakes its threads
            start = time.perf_counter()
            detector.backend(canvas)
            seconds[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(times) for name, times in seconds.items()}


class Canvases(Sequence[Array]):
    """At most `limit` images from throughout a split, each as a batch of one, made when it is asked for."""

    def __init__(self, detector: Detector, split: Split, limit: int) -> None:
        self._detector = detector
        self._images = split.images[:: -(-len(split) // limit)]

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Array:  # type: ignore[override]
        return self._detector.prepare(self._images[index].path)[1][None]
