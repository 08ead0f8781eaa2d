"""Finding held-out images that are copies of training images."""

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.split import Split


def leaked_images(train: Split, held_out: Split) -> Array:
    """Return, for each image of `held_out`, whether `train` has the same file."""
    seen = {hash(image.path.read_bytes()) for image in train.images}
    return np.array([hash(image.path.read_bytes()) in seen for image in held_out.images], bool)
