import json

import numpy as np
import pytest

from lightning_uwdet.analysis.datasets import open_dataset, save_split
from lightning_uwdet.analysis.resplit import divide_images
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.datasets import read_dataset
from tests.formats.sample_datasets import coco, flat_yolo, picture, write, yolo


def stems(dataset):
    return {name: [image.path.stem for image in split.images] for name, split in dataset.splits.items()}


def photos(count, folder="."):
    return {f"{folder}/{chr(97 + seed % 26)}{'x' * (seed // 26)}.jpg": picture(seed, 128, 96) for seed in range(count)}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Forty photos, of which five show the rare class, each with two flipped copies under names that tell nothing."""
    pictures = {
        f"{copy}{photo:02}.jpg": flip(picture(photo, 128, 96))
        for photo in range(40)
        for copy, flip in zip("abc", (np.asarray, np.fliplr, np.flipud), strict=True)
    }
    return flat_yolo(tmp_path_factory.mktemp("pool"), pictures, class_of=lambda name: int(int(name[1:3]) < 5))


@pytest.mark.parametrize("seed", range(4))
def test_copies_stay_together_and_classes_are_balanced(pool, seed):
    divided = divide_images(read_dataset(pool).split("all"), {"train": 0.6, "val": 0.2, "test": 0.2}, seed)
    numbers = [{int(image.path.stem[1:]) for image in images} for images in divided.values()]
    assert [len(images) for images in divided.values()] == [72, 24, 24]
    assert [len(photos) for photos in numbers] == [24, 8, 8]
    assert [sum(photo < 5 for photo in photos) for photos in numbers] == [3, 1, 1]


def test_the_seed_alone_decides(pool):
    images = read_dataset(pool).split("all")
    first, again, other = (divide_images(images, {"train": 0.8, "val": 0.2}, seed)["val"] for seed in (1, 1, 2))
    assert first == again != other


def test_clips_stay_whole_even_if_they_are_few(tmp_path):
    frames = {f"dive{clip}/frame_{frame}.jpg": picture(10 * clip + frame) for clip in range(2) for frame in range(6)}
    dataset = open_dataset(flat_yolo(tmp_path, frames))
    assert [len({image.path.parent for image in split.images}) for split in dataset.splits.values()] == [1, 1]


@pytest.mark.parametrize("step", [3, 0], ids=["moving camera", "fixed camera"])
def test_a_single_clip_is_cut_by_time_and_the_log_says_so(tmp_path, caplog, step):
    frames = {f"{number}.jpg": np.roll(picture(0, 256, 192), step * number, axis=1) for number in range(20)}
    assert stems(open_dataset(flat_yolo(tmp_path, frames)))["val"] == ["16", "17", "18", "19"]
    assert "split by time" in caplog.text


def test_a_test_split_is_kept_when_val_is_carved_from_train(tmp_path):
    dataset = open_dataset(flat_yolo(tmp_path, photos(10, "train") | {"test/z.jpg": picture(99)}))
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 8, "val": 2, "test": 1}


def test_a_held_out_dataset_is_left_whole(tmp_path):
    dataset = open_dataset(coco(tmp_path, "valid/{stem}.jpg", "valid/_annotations.coco.json"))
    assert stems(dataset) == {"val": ["a", "b", "c", "empty"]} and not dataset.automatic
    with pytest.raises(UwdetError, match="has no 'train' split"):
        dataset.split("train")


def test_a_bare_file_is_split_and_all_keeps_its_ids(tmp_path):
    dataset = open_dataset(coco(tmp_path, "{stem}.jpg", "boxes.json") / "boxes.json")
    assert list(dataset.splits) == ["train", "val"]
    assert [image.image_id for image in dataset.split("all").images] == [ord(letter) for letter in "abce"]


def test_a_saved_split_reads_back_although_the_dataset_grew(tmp_path):
    dataset = open_dataset(flat_yolo(tmp_path / "set", photos(10)))
    save_split(dataset, tmp_path)
    flat_yolo(tmp_path / "set", photos(30))
    again = open_dataset(tmp_path / "split.json")
    assert stems(again) == stems(dataset) and again.fingerprint() == dataset.fingerprint()

    (tmp_path / "run").mkdir()
    save_split(again, tmp_path / "run")
    (tmp_path / "set/a.jpg").unlink()
    with pytest.raises(UwdetError, match=r"'a.jpg' is no longer"):
        open_dataset(tmp_path / "run/split.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "format version 2"), ({"splits": {"val": "a.jpg"}}, "lists of images")],
)
def test_a_saved_split_that_cannot_be_read(tmp_path, change, message):
    save_split(open_dataset(flat_yolo(tmp_path / "set", photos(3))), tmp_path)
    saved = tmp_path / "split.json"
    with pytest.raises(UwdetError, match=message):
        open_dataset(write(saved, json.dumps(json.loads(saved.read_text()) | change)))


def test_a_datasets_own_splits_need_no_record(tmp_path):
    save_split(open_dataset(yolo(tmp_path / "set")), tmp_path)
    assert not (tmp_path / "split.json").exists()


def test_the_tank_frames(shared):
    assert stems(open_dataset(shared / "data/tank-voc"))["val"] == [f"{number:06}" for number in range(41, 51)]
