"""Recognising one picture in two files, although it was flipped, turned, resized, recoloured or recompressed.

Underwater frames share smooth, similar backgrounds, so plain correlation calls unrelated ones alike. A signature
therefore holds only a thumbnail's detail, with faint and strong detail brought to the same contrast.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.formats.image_scan import THUMBNAIL_SIDE

METHOD = "v3"
"""Names the caches of results, so it changes whenever the method or a threshold does."""

COPY_SIMILARITY = 0.88
"""Signatures that correlate at least this well show the same picture."""

_ORIENTATIONS = ("", "mirrored", "flipped", "turned", "turned and mirrored", "turned", "turned", "turned and mirrored")
_FREQUENCIES = 16
_NOISE_LEVEL = 4.0  # in grey levels: detail below it is not amplified
_LEAST_FINE_DETAIL = 2.0  # a lamp in empty water gives about 1.5, and the plainest real photos tried give 5
_BLOCK = 128
_SIGNS = np.resize(np.array([1, -1], np.float32), _FREQUENCIES)


def signatures(thumbnails: Array) -> Array:
    """Return `(N, 16, 16)` cosine coefficients of unit length, or zeros for a picture with too little detail."""
    identity = np.eye(THUMBNAIL_SIDE, dtype=np.float32)
    smooth, smoother = (cv2.GaussianBlur(identity, (1, 11), sigma, borderType=cv2.BORDER_REFLECT) for sigma in (1.5, 2))
    cosines = cv2.dct(identity, flags=cv2.DCT_ROWS).T[:_FREQUENCIES].copy()
    result = np.empty((len(thumbnails), _FREQUENCIES, _FREQUENCIES), np.float32)
    for start in range(0, len(thumbnails), _BLOCK):
        detail = thumbnails[start : start + _BLOCK].astype(np.float32)
        detail -= smooth @ detail @ smooth.T
        detail /= np.sqrt(smoother @ detail**2 @ smoother.T + _NOISE_LEVEL**2)
        result[start : start + _BLOCK] = cosines @ detail @ cosines.T
    # Lines across the whole picture are borders and black bars, and the slowest waves are the lighting.
    result[:, 0] = result[:, :, 0] = result[:, :3, :3] = 0
    energy, coarse = (np.einsum("nij,nij->n", part, part) for part in (result, result[:, :7, :7]))
    result /= np.where(energy - coarse < _LEAST_FINE_DETAIL**2, np.inf, np.sqrt(energy))[:, None, None]
    return result


def copies(queries: Array, references: Array | None = None) -> Iterator[tuple[int, Array, Array]]:
    """Search signatures for the same picture: in `references`, or without them in the earlier queries.

    Yields:
        For each query that has copies: its index, and their indices and similarities.
    """
    flat = (queries if references is None else references).reshape(-1, _FREQUENCIES**2)
    magnitudes = np.abs(flat)
    for start in range(0, len(queries), _BLOCK):
        variants = _orientations(queries[start : start + _BLOCK])
        searched = magnitudes[: start + _BLOCK] if references is None else magnitudes
        # Flips change only signs, so two products of magnitudes bound all eight similarities from above.
        bounds = searched @ np.abs(variants[::4]).reshape(-1, flat.shape[1]).T
        candidates = np.flatnonzero(bounds.max(axis=1) >= COPY_SIMILARITY)
        best = (variants @ flat[candidates].T).max(axis=0)
        if references is None:
            best[candidates >= start + np.arange(len(best))[:, None]] = 0
        for row in np.flatnonzero((best >= COPY_SIMILARITY).any(axis=1)).tolist():
            found = np.flatnonzero(best[row] >= COPY_SIMILARITY)
            yield start + row, candidates[found], best[row, found]


def change_between(first: Array, second: Array) -> str:
    """Say how two signatures of one picture differ: `mirrored`, `flipped`, `turned`, or nothing if they lie alike."""
    return _ORIENTATIONS[int((_orientations(first[None])[:, 0] @ second.ravel()).argmax())]


def _orientations(block: Array) -> Array:
    """Return the `(8, N, 256)` signatures of the pictures' flips and turns."""
    flips = (1, _SIGNS, _SIGNS[:, None], _SIGNS * _SIGNS[:, None])
    variants = [side * flip for side in (block, block.transpose(0, 2, 1)) for flip in flips]
    return np.stack(variants).reshape(8, len(block), -1)
