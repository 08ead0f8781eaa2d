"""Dividing images into splits that share no related images and have the classes in like proportions."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from lightning_uwdet.analysis.grouping import group_images
from lightning_uwdet.analysis.provenance import ImageNames
from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.split import LabelledImage, Split

logger = logging.getLogger(__name__)

VAL_SHARE = 0.2
"""The share of the images that validation gets unless the user or the dataset says otherwise."""

_ENOUGH_HELD_OUT = 100


def divide_images(pool: Split, shares: Mapping[str, float], seed: int = 0) -> dict[str, list[LabelledImage]]:
    """Divide `pool` so that each group of related images lies in one split.

    Where the groups are too few for that, as with the frames of a single clip, the largest is cut into one block of
    time for each split, and the log says so.

    Args:
        pool: The images.
        shares: The share of each split, with `train` first. They sum to 1.
        seed: Decides between equally good divisions.
    """
    if len(pool) < len(shares):
        raise UwdetError(
            f"{len(pool)} image{'s' * (len(pool) > 1)} cannot fill {len(shares)} splits. Label more images."
        )
    fractions = np.array(list(shares.values()))
    groups = group_images(pool.images)
    _, group_of, sizes = np.unique(groups.related, return_inverse=True, return_counts=True)
    needed = min(len(pool) * (1 - fractions[0]) / 2, _ENOUGH_HELD_OUT)
    if len(sizes) >= len(shares) and len(pool) - sizes.max() >= needed:
        split_of = _deal_groups(_group_weights(pool, group_of), fractions, seed)[group_of]
    else:
        split_of = _cut_in_time(pool.images, group_of, groups.pictures, fractions)
    return {
        name: [pool.images[index] for index in np.flatnonzero(split_of == position)]
        for position, name in enumerate(shares)
    }


def _group_weights(pool: Split, group_of: Array) -> Array:
    """Return each group's share of every class's boxes and, in the last column, of the images."""
    counts = np.zeros((group_of.max() + 1, len(pool.class_names) + 1))
    owners = np.repeat(group_of, [len(image.labels) for image in pool.images])
    np.add.at(counts, (owners, np.concatenate([image.labels.class_ids for image in pool.images])), 1)
    counts[:, -1] = np.bincount(group_of)
    weights = counts / np.maximum(counts.sum(axis=0), 1)
    weights[:, -1] *= len(pool.class_names) ** 0.5  # the number of images counts as much as all classes together
    return weights


def _deal_groups(weights: Array, fractions: Array, seed: int) -> Array:
    """Give each group to the split where it adds least to the chi-squared distance from the wanted shares."""
    random = np.random.default_rng(seed)
    heaviness = (weights**2).sum(axis=1)
    # Heavy groups go first, so that light ones can even out the rest; the jitter lets the seed matter.
    order = np.argsort(-heaviness * random.uniform(0.5, 1, len(weights)), kind="stable")
    loads = np.zeros((len(fractions), weights.shape[1]))
    split_of = np.empty(len(weights), int)
    for dealt, group in enumerate(order):
        costs = (2 * loads @ weights[group] + heaviness[group]) / fractions
        filled = loads[:, -1] > 0
        if len(order) - dealt <= len(fractions) - filled.sum():  # the last groups go where there is none yet
            costs[filled] = np.inf
        split_of[group] = 0 if dealt == 0 else costs.argmin()
        loads[split_of[group]] += weights[group]
    return split_of


def _cut_in_time(images: Sequence[LabelledImage], group_of: Array, pictures: Array, fractions: Array) -> Array:
    """Cut the images, in order of group and time, into one block for each split."""
    order = np.array(ImageNames([image.path for image in images]).time_order())
    order = order[np.argsort(-np.bincount(group_of)[group_of[order]] * len(images) + group_of[order], kind="stable")]
    held_out = np.maximum(np.round(fractions[1:] * len(images)), 1).astype(int)
    while held_out.sum() >= len(images):
        held_out[held_out.argmax()] -= 1
    by_time = np.empty(len(images), int)
    by_time[order] = np.repeat(np.arange(len(fractions)), [len(images) - held_out.sum(), *held_out])

    earliest = np.full(len(images), len(fractions))
    np.minimum.at(earliest, pictures, by_time)
    without_copies = earliest[pictures]
    separable = (np.bincount(without_copies, minlength=len(fractions))[1:] >= held_out / 2).all()
    logger.warning(
        "Nearly all %d images are related, as the frames of one clip are, so they are split by time: the earliest "
        "train and the latest are held out%s. Scores will overstate the accuracy on other footage.",
        len(images),
        "" if separable else ", although some of those look the same as training images",
    )
    return without_copies if separable else by_time
