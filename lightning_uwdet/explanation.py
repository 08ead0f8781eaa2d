"""The `explain` verb: what a stage of the network responds to."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from lightning_uwdet.analysis.eigencam import eigencam
from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.core.images import source_images, write_image
from lightning_uwdet.core.letterbox import Letterbox, scaled_size
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.core.parallel import ordered_map, usable_cores
from lightning_uwdet.loading import load, require_checkpoint
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.runtime.draw import draw_on_image

logger = logging.getLogger(__name__)

_PANEL_SIDE = 640
_IMAGES_PER_TURN = 24


@dataclass(frozen=True)
class Explanation:
    """What `explain` did.

    Attributes:
        output: The folder of pictures.
        pictures: The picture of each image, by the image's path below the source.
        failed: Why each other image could not be read.
    """

    output: Path
    pictures: dict[str, Path]
    failed: dict[str, str]


class _Trace(NamedTuple):
    """One image's pass through the network."""

    name: str
    frame: Image
    letterbox: Letterbox
    features: Array
    found: Detections


def explain(
    model: str | Path,
    source: str | Path,
    output: str | Path | None = None,
    *,
    stage: str = "up_p3",
    score_threshold: float | None = None,
    image_size: int | None = None,
    device: str | None = None,
) -> Explanation:
    """Write a picture for each image: the frame, its EigenCAM heat map, and the two overlaid with the detections.

    Args:
        model: A `.ckpt` or an Ultralytics `.pt`.
        source: An image, or a folder that is searched with its subfolders.
        output: A new or empty folder. By default `runs/explain-N`.
        stage: p2, p3, p4, p5, context, up_p4, up_p3, down_p4 or down_p5.
        score_threshold: For the boxes, instead of the model's.
        image_size: The long side to which images are scaled, instead of the model's.
        device: A torch device. By default a GPU where there is one.
    """
    from lightning_uwdet.nn.slots import STAGES

    require_checkpoint(model, "explain")
    if stage not in STAGES:
        raise unknown_choice("stage", stage, STAGES)
    root, paths = source_images(source)
    detector = load(model, score_threshold=score_threshold, image_size=image_size, device=device)
    result = Explanation(output_folder(output, "explain"), {}, {})

    def write(trace: _Trace) -> None:
        picture = result.output / trace.name
        picture.parent.mkdir(parents=True, exist_ok=True)
        write_image(picture, _panels(trace, detector.class_names))

    names = {path: path.relative_to(root).as_posix() for path in paths}
    traces = _traces(detector, stage, names, result.failed)
    # In turns, because NumPy's idle threads spin for a while and would slow torch's several times over.
    while turn := list(islice(traces, _IMAGES_PER_TURN)):
        list(ordered_map(write, turn, usable_cores()))
        result.pictures.update({trace.name: result.output / trace.name for trace in turn})
    return result


def _traces(detector: Detector, stage: str, names: dict[Path, str], failed: dict[str, str]) -> Iterator[_Trace]:
    """Run the network on each image, and enter in `failed` those that cannot be read."""
    features: list[Array] = []
    part = detector.backend.network.part(stage)  # type: ignore[attr-defined]
    # A copy, because the next layer may work in place.
    part.register_forward_hook(lambda _module, _inputs, maps: features.append(maps[0].float().cpu().numpy().copy()))
    for path, name in tqdm(names.items(), unit="image", disable=None):
        try:
            found = detector(image := detector.open(path))
        except (UwdetError, OSError) as error:
            logger.warning("skipped: %s", error)
            failed[name] = str(error)
        else:
            frame = image.pixels(scaled_size(*image.size, _PANEL_SIDE))  # a turn of full-size stills takes gigabytes
            yield _Trace(name, frame, Letterbox.fit(*image.size, detector.card.image_size), features.pop(), found)


def _panels(trace: _Trace, class_names: list[str]) -> Image:
    frame = trace.frame
    heat = eigencam(trace.features, trace.letterbox, (frame.shape[1], frame.shape[0]))
    colours = cv2.cvtColor(
        cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=255), cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB
    )
    found = replace(trace.found, xyxy=trace.found.xyxy * _PANEL_SIDE / max(trace.letterbox.original))
    overlay: Array = cv2.addWeighted(frame, 0.45, colours, 0.55, 0)
    draw_on_image(overlay, found, class_names)
    return np.hstack([frame, colours, overlay])
