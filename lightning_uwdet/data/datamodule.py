"""The logic of `DetectionDataModule`, for either Lightning package."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader

from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.letterbox import check_input_size
from lightning_uwdet.core.memory import default_cache_bytes
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.core.split import Split
from lightning_uwdet.data.augmentation import Augmentation
from lightning_uwdet.data.batch import Batch
from lightning_uwdet.data.datasets import TrainingPictures, ValidationBatches
from lightning_uwdet.data.image_cache import ImageCache
from lightning_uwdet.data.progress import Trainer, run_progress
from lightning_uwdet.data.sampler import TicketSampler, repeat_factors
from lightning_uwdet.data.sizing import choose_image_size, choose_window
from lightning_uwdet.formats.class_maps import mapped_names, match_classes
from lightning_uwdet.formats.datasets import Dataset


class DataModuleLogic:
    """Loads a labelled dataset for training and validation."""

    trainer: Trainer

    def __init__(
        self,
        path: str | Path,
        image_size: int | None = None,
        batch_size: int = 8,
        augmentation: Augmentation | None = None,
        oversample_rare: float = 0.3,
        class_map: dict[str, str | None] | None = None,
        skip_faulty: bool = False,
        workers: int | None = None,
        cache_gb: float | None = None,
    ) -> None:
        """Describe the data. Files are read on first use.

        Args:
            path: A YOLO `data.yaml` or folder, a COCO file, a Pascal VOC folder, or `generated`.
            image_size: The long side to which images are scaled, a multiple of 32. By default that of the model's
                weights, or else one that suits the sizes of the dataset's objects.
            batch_size: Pictures in a batch, on each device.
            augmentation: How training pictures are made.
            oversample_rare: Repeat the images of classes that are in less than this share of all images.
            class_map: Renames the dataset's classes. Two may share a name, and null drops one.
            skip_faulty: Leave out faulty files instead of stopping.
            workers: Loader processes for each device. By default, what suits the cores and the device.
            cache_gb: Memory for decoded images, in each training process. By default 40% of what is free.
        """
        super().__init__()
        self.augmentation = augmentation or Augmentation()
        for name, size in (("image_size", image_size), ("augmentation.window", self.augmentation.window)):
            if isinstance(size, int):
                check_input_size(name, size)
        check_range("batch_size", batch_size, 1)
        check_range("oversample_rare", oversample_rare, 0, 1)
        check_range("workers", workers or 0, 0)
        check_range("cache_gb", cache_gb or 0, 0)
        self.path = path
        self.batch_size = batch_size
        self.oversample_rare = oversample_rare
        self.class_map = class_map
        self.skip_faulty = skip_faulty
        self.workers = workers
        self.cache_gb = cache_gb
        self._image_size = image_size
        self._caches: dict[tuple[str, int], ImageCache] = {}

    @cached_property
    def dataset(self) -> Dataset:
        """The images and labels, as they are on disk."""
        return open_dataset(self.path, skip_faulty=self.skip_faulty)

    @property
    def class_names(self) -> list[str]:
        """The dataset's classes, after `class_map`."""
        return list(mapped_names(self.dataset.class_names, self.class_map))

    @property
    def image_size(self) -> int:
        """The long side to which images are scaled."""
        return (
            self._image_size or getattr(self._module, "image_size", None) or choose_image_size(self._training_split())
        )

    def split(self, name: str) -> Split:
        """Return `train`, `val` or `test`, with its classes matched by name to those of the model in use."""
        class_names = getattr(self._module, "class_names", self.class_names)
        return match_classes(self.dataset.split(name), class_names, self.class_map)

    def train_dataloader(self) -> DataLoader[Any]:
        split, image_size, settings = self._training_split(), self.image_size, self.augmentation
        if settings.window == "auto":
            settings = replace(settings, window=choose_window(split, image_size))
        repeats = repeat_factors(split, self.oversample_rare)
        pictures = TrainingPictures(
            split, self._cache("train", split), settings, int(settings.window or image_size), repeats
        )
        # Not a draw from torch's generator: that would depend on how many weights the model initialised.
        seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))
        ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        sampler = TicketSampler(repeats, self.batch_size, seed, self._clock, *ranks)
        return self._loader(pictures, self._workers(), self.batch_size, sampler=sampler, collate_fn=Batch.of)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._held_out_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._held_out_loader("test")

    @property
    def _module(self) -> Any:
        return self.trainer.lightning_module if self.trainer else None

    @property
    def _on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type != "cpu"

    def _clock(self, within_epoch: float) -> tuple[int, float]:
        return (self.trainer.current_epoch, run_progress(self.trainer, within_epoch)) if self.trainer else (0, 0.0)

    def _training_split(self) -> Split:
        split = self.split("train")
        if not any(len(image.labels) for image in split.images):
            raise UwdetError(f"the train split of {self.path} has no object of the classes {list(split.class_names)}.")
        return split

    def _held_out_loader(self, name: str) -> DataLoader[Any]:
        split = self.split(name)
        # On a CPU, batches gain nothing without a backward pass, and large ones fall out of its caches.
        batch_size = self.batch_size if self._on_gpu else min(self.batch_size, 2)
        batches = ValidationBatches(split, self._cache(name, split), self.image_size, batch_size)
        return self._loader(batches, min(self._workers(), 4), None)

    def _cache(self, name: str, split: Split) -> ImageCache:
        key = (name, self.image_size)
        if key not in self._caches:
            used = sum(cache.size_bytes for cache in self._caches.values())
            processes = self.trainer.num_devices if self.trainer else 1
            limit = default_cache_bytes(used) / processes
            limit = limit if self.cache_gb is None else self.cache_gb * 2**30
            is_read_once = self.trainer is not None and self.trainer.state.fn != "fit"
            self._caches[key] = ImageCache(split.images, key[1], 0 if is_read_once else int(limit) - used)
        return self._caches[key]

    def _workers(self) -> int:
        if self.workers is not None:
            return self.workers
        cores = usable_cores() // (self.trainer.num_devices if self.trainer else 1)
        # Training on a CPU keeps every core busy, and a worker would only stall its threads.
        return min(max(cores - 2, 1), 16) if self._on_gpu else cores // 8

    def _loader(self, dataset: Any, workers: int, batch_size: int | None, **options: Any) -> DataLoader[Any]:
        return DataLoader(
            dataset,
            batch_size,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_use_one_thread,
            pin_memory=self._on_gpu and torch.cuda.is_available(),
            generator=torch.Generator(),  # leaves the global one, which dropout uses, the same after a resume
            **options,
        )


def _use_one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)
