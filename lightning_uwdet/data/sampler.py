"""Which images an epoch visits, and the seed of each picture."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from torch.utils.data import DistributedSampler

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.split import Split


class Ticket(NamedTuple):
    """All that decides a training picture, so that it is the same in any worker and after a resume.

    Attributes:
        image: The index of its main image.
        seed: The run's seed, the epoch and the position in it.
        progress: The share of the run that is done.
    """

    image: int
    seed: tuple[int, int, int]
    progress: float


def repeat_factors(split: Split, threshold: float) -> Array:
    """Return how often an epoch visits each image (Gupta et al., LVIS, 2019).

    A class found in a share `f` of the images, below `threshold`, has its images repeated `sqrt(threshold / f)` times.
    """
    present = [np.unique(image.labels.class_ids) for image in split.images]
    shares = np.bincount(np.concatenate(present), minlength=len(split.class_names)) / len(split)
    return np.array([np.sqrt(threshold / shares[classes]).max(initial=1.0) for classes in present])


class TicketSampler(DistributedSampler[Ticket]):
    """Shuffles an epoch, fills up its last batch, and deals it out to the ranks.

    It is a DistributedSampler so that Lightning does not wrap it in one.

    Args:
        repeats: How often to visit each image; a fraction is a chance.
        batch_size: For each rank.
        seed: The run's.
        clock: Returns the current epoch, and the run's progress at a given share of that epoch. Lightning's
            `set_epoch` comes too late on a resume.
        rank: This process.
        ranks: All processes.
    """

    def __init__(
        self,
        repeats: Array,
        batch_size: int,
        seed: int,
        clock: Callable[[float], tuple[int, float]],
        rank: int,
        ranks: int,
    ) -> None:
        super().__init__(repeats, num_replicas=ranks, rank=rank, seed=seed)  # type: ignore[arg-type]
        self._repeats = repeats
        self._clock = clock
        self._batch_size = batch_size
        self.num_samples = batch_size * int(np.ceil(repeats.sum() / (batch_size * ranks)))

    def __iter__(self) -> Iterator[Ticket]:
        epoch, progress = self._clock(0)
        random = np.random.default_rng([self.seed, epoch])
        visits = np.diff(np.floor(np.cumsum([random.random(), *self._repeats]))).astype(int)
        order = random.permutation(np.repeat(np.arange(len(visits)), visits))
        order = np.resize(order, self.num_samples * self.num_replicas)
        for count, position in enumerate(range(self.rank, len(order), self.num_replicas)):
            if count % self._batch_size == 0:
                progress = self._clock(count / self.num_samples)[1]
            yield Ticket(int(order[position]), (self.seed, epoch, position + 1), progress)
