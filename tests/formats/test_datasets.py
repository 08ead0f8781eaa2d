import os
import shutil
from types import SimpleNamespace

import pytest

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats import array_cache, datasets, image_scan, listing
from lightning_uwdet.formats.datasets import read_dataset
from tests.formats.sample_datasets import BOXES, boxes_of, coco, picture, save, voc, write, yolo


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache of the test's own, which trusts the time stamps of files however new."""
    monkeypatch.setenv("UWDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(array_cache, "_SETTLED_NS", 0)
    return tmp_path / "cache"


def test_the_formats_have_one_fingerprint_which_follows_the_content(tmp_path):
    (fingerprint,) = {read_dataset(make(tmp_path / make.__name__)).fingerprint() for make in (yolo, coco, voc)}
    save(tmp_path / "voc/val/c.jpg", picture(0))
    write(tmp_path / "yolo/val/labels/c.txt", "1 0.5 0.5 0.5 0.5")
    assert len({fingerprint, *(read_dataset(tmp_path / name).fingerprint() for name in ("voc", "yolo"))}) == 3


def test_splits_by_name(tmp_path):
    dataset = read_dataset(yolo(tmp_path))
    assert dataset.split("valid") is dataset.split("val")
    assert len({image.image_id for image in dataset.split("all").images}) == 4
    with pytest.raises(UwdetError, match=r"no 'test' split. Choose from: train, val, all"):
        dataset.split("test")
    with pytest.raises(UwdetError, match="Closest match: 'train'"):
        dataset.split("trian")


def test_paths_that_are_no_dataset(tmp_path):
    with pytest.raises(UwdetError, match=r"holds no labelled images. Give a YOLO"):
        read_dataset(tmp_path)
    with pytest.raises(UwdetError, match="is not a dataset"):
        read_dataset(write(tmp_path / "set.zip", ""))
    yolo(tmp_path / "fish")
    with pytest.raises(UwdetError, match=r"Closest match: .*fish"):
        read_dataset(tmp_path / "fihs")


def test_generated_means_the_built_in_scenes_unless_it_exists(tmp_path, monkeypatch, scenes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "generated_dataset", lambda: scenes)
    assert read_dataset("generated").path == scenes
    yolo(tmp_path / "generated")
    assert boxes_of(read_dataset("generated")) == BOXES


def test_a_read_only_dataset_is_left_as_it_was(tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    yolo(tmp_path)
    before = state()
    for path in before:
        path.chmod(0o555)
    assert boxes_of(read_dataset(tmp_path)) == BOXES and state() == before


def test_an_image_is_decoded_once_even_if_touched_or_renamed(tmp_path, cache, monkeypatch):
    description = yolo(tmp_path / "set")
    read_dataset(description)
    monkeypatch.setattr(image_scan, "decode_image", None)
    (tmp_path / "set/train/images/a.jpg").touch()
    (tmp_path / "set/val/images/c.jpg").rename(tmp_path / "set/val/images/c.jpeg")
    assert boxes_of(read_dataset(description)) == BOXES


@pytest.mark.parametrize("name", ["images/c.jpg", "labels/c.txt"])
def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path, cache, name):
    description = yolo(tmp_path / "set")
    read_dataset(description)
    file = tmp_path / "set/val" / name
    before = file.stat()
    write(file, bytes(before.st_size))
    while file.stat().st_ctime_ns == before.st_ctime_ns or file.stat().st_mtime_ns != before.st_mtime_ns:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):  # nor does the fault vanish into the cache
        with pytest.raises(UwdetError, match=name):
            read_dataset(description)


@pytest.mark.parametrize("make", [yolo, coco, voc])
def test_a_second_reading_opens_no_label_file_and_gives_the_same(tmp_path, cache, monkeypatch, make):
    def everything():
        dataset = read_dataset(tmp_path / "set")
        ids = [(split.category_ids, [image.image_id for image in split.images]) for split in dataset.splits.values()]
        return dataset.fingerprint(), dataset.findings.flaws, ids

    make(tmp_path / "set")
    whole = everything()
    next(tmp_path.rglob("b.jpg")).unlink()
    first, opened, original = everything(), [], listing.io.FileIO
    monkeypatch.setattr(listing, "io", SimpleNamespace(FileIO=lambda path: opened.append(str(path)) or original(path)))
    assert everything() == first != whole and len(first[1]) == 1
    assert [path for path in opened if not path.endswith(".yaml")] == []


def test_cached_labels_are_checked_against_new_class_names(tmp_path, cache):
    description = yolo(tmp_path / "set")
    read_dataset(description)
    with pytest.raises(UwdetError, match="class 1 does not exist"):
        read_dataset(write(description, description.read_text().replace(", fish", "")))


def test_a_file_that_has_just_changed_has_no_stamp(tmp_path):
    assert array_cache.file_stamp(write(tmp_path / "new.txt", "")) == array_cache.NO_STAMP


@pytest.mark.parametrize(
    "damage", [lambda data: data[:200], lambda data: b"", lambda data: data[:900] + b"?" * 99 + data[999:]]
)
def test_a_damaged_cache_changes_nothing(tmp_path, cache, damage):
    description = yolo(tmp_path / "set")
    fingerprint = read_dataset(description).fingerprint()
    files = list(cache.rglob("*.npz"))
    for file in files:
        write(file, damage(file.read_bytes()))
    assert files and read_dataset(description).fingerprint() == fingerprint


def test_an_unwritable_cache_changes_nothing(tmp_path, cache):
    description = yolo(tmp_path / "set")
    fingerprint = read_dataset(description).fingerprint()
    shutil.rmtree(cache)
    write(cache, "a file where the folder should be")
    assert read_dataset(description).fingerprint() == fingerprint


def test_the_papers_dataset_as_published(shared):
    dataset = read_dataset(shared / "data/debris")
    counts = {
        name: (len(split), sum(len(image.labels) for image in split.images)) for name, split in dataset.splits.items()
    }
    assert counts == {"train": (3628, 8802), "val": (1001, 1891)} and len(dataset.findings.flaws) == 6
