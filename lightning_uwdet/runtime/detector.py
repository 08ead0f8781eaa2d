"""The one object through which predictions are made, whatever runs the network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.images import read_image
from lightning_uwdet.core.letterbox import Letterbox
from lightning_uwdet.runtime.selection import select_detections


class Backend(Protocol):
    """Runs a network."""

    needs_nms: bool

    def __call__(self, canvases: Array) -> tuple[Array, Array]:
        """Turn `(B, H, W, 3)` RGB bytes into `(B, A, 4)` boxes in canvas pixels and `(B, A, classes)` scores."""


class Detector:
    """Finds objects in images.

    Args:
        backend: Runs the network.
        card: Gives the classes, the input size and the thresholds.
        multi_label: Report every class of a box that passes the threshold, as mAP is scored, not only its best.
    """

    def __init__(self, backend: Backend, card: ModelCard, *, multi_label: bool = False) -> None:
        self.backend = backend
        self.card = card
        self.multi_label = multi_label

    @property
    def class_names(self) -> list[str]:
        """The name of each class id."""
        return list(self.card.class_names)

    def __call__(self, image: str | Path | Image) -> Detections:
        """Detect in an image file or an RGB `uint8 (H, W, 3)` array. Boxes are in its pixels, best first."""
        return self.detect_batch([image])[0]

    def detect_batch(self, images: Sequence[str | Path | Image]) -> list[Detections]:
        """Detect in several images; those of one shape share a pass through the network."""
        pixels = [_as_pixels(image) for image in images]
        letterboxes = [Letterbox.fit(image.shape[1], image.shape[0], self.card.image_size) for image in pixels]
        found: dict[int, Detections] = {}
        for canvas in {letterbox.canvas for letterbox in letterboxes}:
            members = [index for index, letterbox in enumerate(letterboxes) if letterbox.canvas == canvas]
            boxes, scores = self.backend(np.stack([letterboxes[index].apply(pixels[index]) for index in members]))
            for row, index in enumerate(members):
                found[index] = select_detections(
                    boxes[row],
                    scores[row],
                    letterboxes[index],
                    self.card,
                    nms=self.backend.needs_nms,
                    multi_label=self.multi_label,
                )
        return [found[index] for index in range(len(pixels))]


def _as_pixels(image: str | Path | Image) -> Image:
    if isinstance(image, str | Path):
        return read_image(existing_path(image, "image"))
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise UwdetError(f"an image must be RGB uint8 with shape (H, W, 3), not {pixels.dtype} {pixels.shape}.")
    return pixels
