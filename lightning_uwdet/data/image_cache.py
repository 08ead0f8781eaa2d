"""Decoded images, kept once for all loader workers."""

import ctypes
from collections.abc import Sequence
from multiprocessing.sharedctypes import RawArray

import numpy as np

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.images import read_image
from lightning_uwdet.core.letterbox import scaled_size
from lightning_uwdet.core.split import LabelledImage


class ImageCache:
    """Images at the network's scale. Each is decoded on first use, into memory that workers share.

    Args:
        images: The files.
        long_side: The size to which each is scaled.
        limit_bytes: Images that do not fit are read from disk each time.

    Attributes:
        size_bytes: The memory taken.
    """

    def __init__(self, images: Sequence[LabelledImage], long_side: int, limit_bytes: int) -> None:
        self._paths = [image.path for image in images]
        self.sizes = np.array([scaled_size(image.width, image.height, long_side) for image in images]).reshape(-1, 2)
        self._offsets = np.concatenate([[0], np.cumsum(3 * self.sizes.prod(axis=1))])
        self._held = max(int(np.searchsorted(self._offsets, limit_bytes, side="right")) - 1, 0)
        self.size_bytes = int(self._offsets[self._held])
        self._pixels = RawArray(ctypes.c_uint8, self.size_bytes)
        self._decoded = RawArray(ctypes.c_bool, self._held)

    def __getitem__(self, index: int) -> Image:
        """Return an image, which must not be written to."""
        width, height = self.sizes[index].tolist()
        if index >= self._held:
            return read_image(self._paths[index], (width, height))
        slot: Image = np.ndarray((height, width, 3), np.uint8, memoryview(self._pixels), self._offsets[index])
        # Two workers may race to fill a slot, but they write the same bytes.
        if not self._decoded[index]:
            slot[:] = read_image(self._paths[index], (width, height))
            self._decoded[index] = True
        slot.flags.writeable = False
        return slot
