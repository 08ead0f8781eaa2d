"""What a `Detector` looks at: anything that can give its pixels at a chosen size."""

from pathlib import Path
from typing import Protocol

import numpy as np

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import decode_image, read_image
from lightning_uwdet.core.letterbox import resize


class Picture(Protocol):
    """An image whose decoding can wait for a worker thread, and then be no larger than is needed."""

    @property
    def size(self) -> tuple[int, int]:
        """The upright `(width, height)` at full size. Boxes are in these pixels."""

    def pixels(self, size: tuple[int, int] | None = None) -> Image:
        """Return RGB pixels at exactly `(width, height)`, or at full size."""


class Pixels:
    """A picture that is in memory already, as RGB `uint8 (H, W, 3)`."""

    def __init__(self, image: Image) -> None:
        self._image = image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise UwdetError(f"an image must be RGB uint8 with shape (H, W, 3), not {image.dtype} {image.shape}.")
        self.size: tuple[int, int] = image.shape[1], image.shape[0]

    def pixels(self, size: tuple[int, int] | None = None) -> Image:
        return resize(self._image, size or self.size)


class ImageFile:
    """A picture that is read when it is first used, and then kept.

    Args:
        path: The file.
        long_side: What it will be scaled to, if that is known. A large JPEG is then decoded at a fraction of its size.
    """

    def __init__(self, path: Path, long_side: int | None = None) -> None:
        self.path = path
        self._at_least = (1, long_side) if long_side else None
        self._decoded: tuple[Image, tuple[int, int]] | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self._decode()[1]

    def pixels(self, size: tuple[int, int] | None = None) -> Image:
        image, full_size = self._decode()
        size = size or full_size
        if image.shape[1::-1] != full_size and max(size) > max(image.shape[:2]):
            return read_image(self.path, size)
        return resize(image, size)

    def _decode(self) -> tuple[Image, tuple[int, int]]:
        # Not a cached_property, whose one lock for all instances would make threads decode in turn on Python 3.11.
        if self._decoded is None:
            self._decoded = decode_image(self.path.read_bytes(), self.path, self._at_least)
        return self._decoded
