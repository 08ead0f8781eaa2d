from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from torch.utils.data import DataLoader

from lightning_uwdet import Augmentation, DetectionDataModule, Detections, UwdetError
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.data.image_cache import ImageCache
from lightning_uwdet.data.sampler import TicketSampler, repeat_factors
from lightning_uwdet.data.sizing import choose_image_size, choose_window


def split_of(class_ids, side=100, size=1000):
    labels = [Detections([[0, 0, side, side]], [class_id]) for class_id in class_ids]
    images = tuple(LabelledImage(Path(f"{index}.jpg"), size, size, boxes, index) for index, boxes in enumerate(labels))
    return Split(images, ("common", "rare"), (0, 1))


def epoch_of(scenes, seed, workers=0):
    seed_everything(seed, verbose=False)
    loader = DetectionDataModule(scenes, 64, batch_size=4, workers=workers).train_dataloader()
    return torch.cat([batch.images for batch in loader])


def test_pictures_follow_the_seed_and_not_the_workers(scenes):
    pictures = epoch_of(scenes, 1)
    assert pictures.dtype == torch.uint8
    assert len(pictures.flatten(1).unique(dim=0)) == 16
    assert torch.equal(pictures, epoch_of(scenes, 1, workers=2))
    assert not torch.equal(pictures, epoch_of(scenes, 2))


def test_ranks_share_an_epoch_in_full_batches():
    ranks = [list(TicketSampler(np.ones(21), 4, 0, lambda _: (0, 0.0), rank, 2)) for rank in range(2)]
    assert [len(tickets) for tickets in ranks] == [12, 12]
    assert {ticket.image for tickets in ranks for ticket in tickets} == set(range(21))
    assert len({ticket.seed for tickets in ranks for ticket in tickets}) == 24


def test_rare_classes_are_repeated_by_the_square_root_rule():
    repeats = repeat_factors(split_of([0] * 98 + [1] * 2), threshold=0.18)
    assert repeats == pytest.approx([1] * 98 + [3] * 2)
    visits = Counter(ticket.image for ticket in TicketSampler(repeats, 4, 0, lambda _: (0, 0.0), 0, 1))
    assert [visits[index] for index in range(100)] == [1] * 98 + [3] * 2


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_what_a_worker_decodes_is_shared_up_to_the_cap(scenes, context):
    images = DetectionDataModule(scenes).split("train").images[:3]
    cache = ImageCache(images, 64, limit_bytes=2 * 64 * 48 * 3 + 100)
    loader = DataLoader(
        cache, None, sampler=range(3), num_workers=1, collate_fn=np.array, multiprocessing_context=context
    )
    decoded = list(loader)
    assert cache.size_bytes == 2 * 64 * 48 * 3
    assert np.array_equal(cache[2], decoded[2])
    cache._paths = [Path("gone.jpg")] * 3
    assert np.array_equal(cache[1], decoded[1])
    with pytest.raises((UwdetError, OSError)):
        cache[2]


def test_small_objects_get_a_large_input_and_a_small_window():
    small, large = split_of([0] * 4, side=20), split_of([0] * 4, side=700)
    assert (choose_image_size(small), choose_window(small, 640)) == (640, 256)
    assert (choose_image_size(large), choose_window(large, 320)) == (320, None)
    low_resolution = replace(small, images=split_of([0], side=8, size=400).images)
    assert choose_image_size(low_resolution) == 416


def test_a_class_map_merges_and_drops_classes(scenes):
    data = DetectionDataModule(scenes, class_map={"fish": "animal", "starfish": "animal", "bottle": None})
    plain = np.concatenate([image.labels.class_ids for image in DetectionDataModule(scenes).split("train").images])
    assert data.class_names == ["animal"]
    assert sum(len(image.labels) for image in data.split("train").images) == np.count_nonzero(plain < 2)


class BatchRecorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.pictures = torch.nn.Parameter(torch.zeros(1)), []

    def training_step(self, batch):
        self.pictures.append(batch.images)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
def test_mosaic_closes_at_its_share_even_within_one_epoch(scenes):
    def pictures(close_mosaic):
        seed_everything(0)
        module, augmentation = BatchRecorder(), Augmentation(close_mosaic=close_mosaic)
        trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
        trainer.fit(module, DetectionDataModule(scenes, 128, 1, augmentation, oversample_rare=0, workers=0))
        return module.pictures

    assert list(map(torch.equal, pictures(0.25), pictures(0))) == [True] * 12 + [False] * 4
