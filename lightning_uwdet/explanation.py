"""The `explain` verb: what a stage of the network responds to."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from lightning_uwdet.analysis.eigencam import eigencam
from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.core.images import read_image, source_images, write_image
from lightning_uwdet.core.letterbox import Letterbox, resize, scaled_size
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.loading import load, require_checkpoint
from lightning_uwdet.runtime.draw import draw_detections

logger = logging.getLogger(__name__)

_PANEL_SIDE = 640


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
    features: list[Array] = []
    part = detector.backend.network.part(stage)  # type: ignore[attr-defined]
    # A copy, because the next layer may work in place.
    part.register_forward_hook(lambda _module, _inputs, maps: features.append(maps[0].float().cpu().numpy().copy()))
    result = Explanation(output_folder(output, "explain"), {}, {})
    for path in tqdm(paths, unit="image", disable=None):
        name = path.relative_to(root).as_posix()
        try:
            image = read_image(path)
        except (UwdetError, OSError) as error:
            logger.warning("skipped: %s", error)
            result.failed[name] = str(error)
            continue
        found = detector(image)
        letterbox = Letterbox.fit(image.shape[1], image.shape[0], detector.card.image_size)
        frame = resize(image, scaled_size(*letterbox.original, _PANEL_SIDE))
        heat = eigencam(features.pop(), letterbox, (frame.shape[1], frame.shape[0]))
        found = replace(found, xyxy=found.xyxy * _PANEL_SIDE / max(letterbox.original))
        result.pictures[name] = picture = result.output / name
        picture.parent.mkdir(parents=True, exist_ok=True)
        write_image(picture, _panels(frame, heat, found, detector.class_names))
    return result


def _panels(frame: Image, heat: Array, found: Detections, class_names: list[str]) -> Image:
    colours = cv2.applyColorMap((255 * heat).round().astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    overlay = draw_detections((0.45 * frame + 0.55 * colours).astype(np.uint8), found, class_names)
    return np.hstack([frame, colours, overlay]).astype(np.uint8)
