"""Finding, reading and writing image files.

Every image is decoded here, so one rule holds everywhere: pixels are turned upright by their EXIF tag.
"""

import io
import os
import re
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.letterbox import resize

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 160_000_000

# Whoever works inside a folder of images gets `runs/` there, and its pictures must not be read back as data.
_RESULT_FOLDER = re.compile(
    r"(fit|validate|test|predict|evaluate|calibrate|explain|audit|split|export|count|review)-\d+|(study|count)-.+|monitor"
)
_REDUCTION_FLAGS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,  # these set only the scale when combined with a colour flag
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: cv2.IMREAD_ANYDEPTH,
}


class ImageError(UwdetError):
    """A file that cannot be used as an image. `cause` says why, without the path."""

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.cause}"


def list_files(folder: Path) -> list[Path]:
    """Return the files in and below `folder`, sorted, without hidden ones, macOS litter and our own results."""
    return _list_files(folder, frozenset())


def list_images(folder: Path) -> list[Path]:
    """Return the image files among `list_files`."""
    return [path for path in list_files(folder) if is_image(path)]


def source_images(source: str | Path) -> tuple[Path, list[Path]]:
    """Return the images that a verb's `source` names, a file or a folder, and the folder that they lie below."""
    source = existing_path(source, "source")
    root, paths = (source, list_images(source)) if source.is_dir() else (source.parent, [source])
    if not paths:
        raise UwdetError(f"source {str(source)!r} holds no images.")
    return root, paths


def is_image(path: Path) -> bool:
    """Return whether the file's suffix is that of a supported image."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(path: str | Path, size: tuple[int, int] | None = None) -> Image:
    """Decode an image to upright RGB, resized to exactly `(width, height)` if given."""
    image, _ = decode_image(Path(path).read_bytes(), path, size)
    return image if size is None else resize(image, size)


def decode_image(
    encoded: bytes, path: str | Path, at_least: tuple[int, int] | None = None
) -> tuple[Image, tuple[int, int]]:
    """Decode a file's bytes to upright 8-bit RGB. Transparency is dropped.

    Args:
        encoded: The whole file.
        path: Its name, for errors.
        at_least: A `(width, height)` down to which a JPEG may be reduced while it is decoded, which is faster.

    Returns:
        The pixels, and the upright `(width, height)` at full size.

    Raises:
        ImageError: If the file is damaged, cut short or larger than `MAX_PIXELS`.
    """
    width, height, is_jpeg = _read_header(encoded, path)
    factor = _reduction(width, height, at_least) if is_jpeg and at_least else 1
    # Unlike imread, imdecode refuses a JPEG that is cut short.
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB | _REDUCTION_FLAGS[factor])
    if pixels is None:
        raise ImageError(path, "not a readable image: the file is damaged or cut short.")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise ImageError(path, f"the pixels are {pixels.dtype}; save the image with 8 or 16 bits.")
    if (pixels.shape[1] > pixels.shape[0]) != (width > height):
        width, height = height, width
    return _to_eight_bits(pixels), (width, height)


def exif_orientation(path: Path) -> int:
    """Return the EXIF orientation, from 1 (stored upright) to 8."""
    with PIL.Image.open(path) as header:
        return int(header.getexif().get(0x0112, 1))


def write_image(path: Path, image: Image) -> None:
    """Save RGB pixels in the format that the suffix names."""
    cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tofile(path)


def _list_files(folder: Path, ancestors: frozenset[Path]) -> list[Path]:
    target = folder.resolve()
    if target in ancestors or not folder.is_dir():  # a link may lead back up the tree
        return []
    files = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_our_output = folder.name == "runs" and _RESULT_FOLDER.fullmatch(entry.name)
        if not entry.name.startswith(".") and entry.name != "__MACOSX" and not is_our_output:
            files += _list_files(folder / entry.name, ancestors | {target}) if entry.is_dir() else [folder / entry.name]
    return files


def _read_header(encoded: bytes, path: str | Path) -> tuple[int, int, bool]:
    too_large = f"the image has more than {MAX_PIXELS // 10**6} megapixels; cut it into tiles."
    try:
        header = PIL.Image.open(io.BytesIO(encoded), formats=("JPEG", "PNG", "WEBP", "BMP", "TIFF"))
    except PIL.Image.DecompressionBombError:
        raise ImageError(path, too_large) from None
    except (OSError, ValueError):
        raise ImageError(path, "not a readable image: the file is empty, damaged or of another kind.") from None
    if header.width * header.height > MAX_PIXELS:
        raise ImageError(path, too_large)
    return header.width, header.height, header.format in ("JPEG", "MPO")


def _reduction(width: int, height: int, at_least: tuple[int, int]) -> int:
    for factor in (8, 4, 2):
        short, long = sorted((-(-width // factor), -(-height // factor)))
        # The decoded shape must still tell whether EXIF turned the image.
        if short >= min(at_least) and long >= max(at_least) and (short < long or width == height):
            return factor
    return 1


def _to_eight_bits(pixels: Array) -> Image:
    if pixels.dtype == np.uint8:
        return pixels
    # Machine-vision cameras store 8 or 12 bits in 16, which would come out nearly black.
    bits = next(bits for bits in (8, 12, 16) if pixels.max() < 2**bits)
    return (pixels >> (bits - 8)).astype(np.uint8)
