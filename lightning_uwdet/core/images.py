"""Reading and writing image files."""

from pathlib import Path

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.letterbox import resize

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def list_images(folder: Path) -> list[Path]:
    """Return the image files in and below `folder`, sorted."""
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)


def read_image(path: str | Path, size: tuple[int, int] | None = None) -> Image:
    """Decode an image to RGB, turned upright by its EXIF tag, and resized to `(width, height)` if given."""
    image: Array | None = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise UwdetError(f"{path} is not a readable image.")
    return image if size is None else resize(image, size)


def write_image(path: Path, image: Image) -> None:
    """Save RGB pixels in the format that the suffix names."""
    cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tofile(path)
