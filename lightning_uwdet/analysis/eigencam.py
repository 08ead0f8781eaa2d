"""EigenCAM (Muhammad and Yeasin, 2020): a feature map's first principal component, as a heat map."""

import cv2
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.letterbox import Letterbox


def eigencam(features: Array, letterbox: Letterbox, size: tuple[int, int]) -> Array:
    """Return the heat, from 0 to 1, over the image without its padding.

    Args:
        features: `(C, H, W)`, for the whole canvas.
        letterbox: How the image lies on the canvas.
        size: The width and height of the result.
    """
    stride = letterbox.canvas[0] / features.shape[2]
    start, extent = np.array(letterbox.offset) / stride, np.array(letterbox.scaled) / stride
    # A cell that is mostly padding would make the edge of the picture the strongest pattern.
    first = np.floor(start + 0.5).astype(int)
    last = np.maximum(np.ceil(start + extent - 0.5).astype(int), first + 1)
    inside = features[:, first[1] : last[1], first[0] : last[0]]
    heat = np.maximum(_first_component(inside.reshape(len(inside), -1).T), 0).reshape(inside.shape[1:])

    steps = extent / size
    origin = start - first + steps / 2 - 0.5
    to_cells = np.array([[steps[0], 0, origin[0]], [0, steps[1], origin[1]]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    scaled = (heat / max(heat.max(), 1e-12)).astype(np.float32)
    return cv2.warpAffine(scaled, to_cells, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _first_component(cells: Array) -> Array:
    centred = cells - cells.mean(axis=0, dtype=np.float64)
    projection = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    # An eigenvector's sign is arbitrary. Take the one that makes the more active cells hot.
    return projection if projection @ centred.sum(axis=1) >= 0 else -projection
