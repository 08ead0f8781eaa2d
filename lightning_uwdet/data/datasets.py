"""Augmented pictures for training, and plain batches for validation."""

from collections import defaultdict

import numpy as np
from torch.utils.data import Dataset

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.letterbox import Letterbox
from lightning_uwdet.core.split import Split
from lightning_uwdet.data import mixing
from lightning_uwdet.data.augmentation import Augmentation
from lightning_uwdet.data.batch import Batch
from lightning_uwdet.data.colour import add_water, jitter_hsv
from lightning_uwdet.data.composition import Composer
from lightning_uwdet.data.image_cache import ImageCache
from lightning_uwdet.data.named_transforms import NamedTransforms
from lightning_uwdet.data.picture import Picture, box_rows
from lightning_uwdet.data.sampler import Ticket


class TrainingPictures(Dataset[Picture]):
    """Makes the picture that a ticket stands for.

    Args:
        split: The images.
        cache: Their pixels.
        settings: The augmentation.
        side: Of each square picture, in pixels.
        repeats: How likely each image is to be drawn as a mosaic's or a mix's partner.
    """

    def __init__(self, split: Split, cache: ImageCache, settings: Augmentation, side: int, repeats: Array) -> None:
        self._settings = settings
        self._compose = Composer(split.images, cache, settings, side)
        self._cumulative_repeats = np.cumsum(repeats)
        self._named = NamedTransforms(settings.albumentations) if settings.albumentations else None

    def __len__(self) -> int:
        return len(self._cumulative_repeats)

    def __getitem__(self, ticket: Ticket) -> Picture:
        settings, random = self._settings, np.random.default_rng(ticket.seed)
        is_open = ticket.progress < 1 - settings.close_mosaic - 1e-9

        def happens(chance: float) -> bool:
            return is_open and random.random() < chance

        def partners(count: int) -> list[int]:
            draws = random.uniform(0, self._cumulative_repeats[-1], count)
            return np.searchsorted(self._cumulative_repeats, draws).tolist()

        def compose(index: int) -> Picture:
            indices = random.permutation([index, *partners(3)]).tolist() if happens(settings.mosaic) else [index]
            return self._compose(indices, random)

        picture = compose(ticket.image)
        for chance, mix in (
            (settings.copy_paste, mixing.copy_paste),
            (settings.mixup, mixing.mixup),
            (settings.cutmix, mixing.cutmix),
        ):
            if happens(chance):
                picture = mix(picture, compose(*partners(1)), random)
        if self._named:
            picture = self._named(picture, random)
        jitter_hsv(picture.image, settings.hue, settings.saturation, settings.value, random)
        if random.random() < settings.water:
            add_water(picture.image, random)
        return picture


class ValidationBatches(Dataset[Batch]):
    """Batches of images that share a shape, each padded exactly as it would be for a prediction."""

    def __init__(self, split: Split, cache: ImageCache, image_size: int, batch_size: int) -> None:
        self._cache = cache
        self._sources = [(image, Letterbox.fit(image.width, image.height, image_size)) for image in split.images]
        by_shape = defaultdict(list)
        for index, (_, letterbox) in enumerate(self._sources):
            by_shape[letterbox.canvas].append(index)
        self._batches = [
            members[start : start + batch_size]
            for members in by_shape.values()
            for start in range(0, len(members), batch_size)
        ]

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        members = self._batches[index]
        batch = Batch.of([self._picture(member) for member in members])
        batch.sources = [self._sources[member] for member in members]
        return batch

    def _picture(self, index: int) -> Picture:
        image, letterbox = self._sources[index]
        boxes = box_rows(image)
        boxes[:, :4] = letterbox.to_canvas(boxes[:, :4])
        return Picture(letterbox.apply(self._cache[index]), boxes)
