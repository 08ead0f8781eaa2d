"""What a loader hands to the module."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from lightning_uwdet.core.letterbox import Letterbox
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.data.picture import IGNORED, Picture


@dataclass
class Batch:
    """Pictures of one size, as bytes: a quarter of the traffic that floats would be.

    Attributes:
        images: `(B, H, W, 3)` RGB `uint8`.
        boxes: `(N, 6)` rows of picture index, left, top, right, bottom and class. The first is an empty placeholder.
        sources: In validation, each picture's image and how it was placed.
    """

    images: Tensor
    boxes: Tensor
    sources: Sequence[tuple[LabelledImage, Letterbox]] = ()

    @classmethod
    def of(cls, pictures: Sequence[Picture]) -> Self:
        """Collate pictures."""
        rows = [np.insert(picture.boxes, 0, index, axis=1) for index, picture in enumerate(pictures)]
        boxes = np.concatenate([[[0, 0, 0, 0, 0, IGNORED]], *rows], dtype=np.float32)
        return cls(default_collate([torch.from_numpy(picture.image) for picture in pictures]), torch.from_numpy(boxes))

    def pictures(self) -> list[Picture]:
        """Undo `of`."""
        rows = self.boxes[1:].cpu().numpy()
        return [Picture(image, rows[rows[:, 0] == index, 1:]) for index, image in enumerate(self.images.cpu().numpy())]

    def pin_memory(self) -> Self:
        """Called by the loader."""
        return replace(self, images=self.images.pin_memory(), boxes=self.boxes.pin_memory())

    def to(self, device: torch.device) -> Self:
        """Called by Lightning."""
        images, boxes = (values.to(device, non_blocking=device.type == "cuda") for values in (self.images, self.boxes))
        return replace(self, images=images, boxes=boxes)
