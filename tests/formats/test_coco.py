import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.datasets import read_dataset
from lightning_uwdet.formats.findings import Flaw
from tests.formats.sample_datasets import BOXES, NAMES, boxes_of, coco, picture, rows_of, save, write


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"images": "{split}2017/{stem}.jpg", "file": "annotations/instances_{split}2017.json"},
        {"images": "images/{stem}.jpg", "file": "{split}.json"},
        {"images": "{split}/images/{stem}.jpg", "file": "all.json", "name": "{split}/images/{stem}.jpg"},
        {"images": "{split}/data/{stem}.JPG", "name": "C:\\export\\{stem}.jpg"},
        {"ids": (0, 1)},
        {"ids": (17, 90)},
    ],
    ids=["roboflow", "official", "one folder", "one file", "another machine", "a real id 0", "sparse ids"],
)
def test_layouts_and_ids(tmp_path, layout):
    dataset = read_dataset(coco(tmp_path, **layout))
    assert (boxes_of(dataset), dataset.class_names, dataset.findings.flaws) == (BOXES, NAMES, [])
    assert dataset.split("val").category_ids == layout.get("ids", (1, 2))
    assert dataset.split("val").images[0].image_id == ord("c")


@pytest.mark.parametrize("parent", ["creatures", "fish"])
def test_an_unused_parent_is_no_class_but_an_unused_class_is(tmp_path, parent):
    def add_parent(document):
        children = [category | {"supercategory": parent} for category in document["categories"]]
        document["categories"] = [*children[::-1], {"id": 0, "name": parent, "supercategory": "none"}]

    coco(tmp_path, edit=add_parent)
    val = read_dataset(tmp_path / "val/_annotations.json").split("val")  # which has no fish
    assert (val.class_names, val.category_ids) == (NAMES, (1, 2))


def test_files_that_number_the_classes_differently_agree_by_name(tmp_path):
    coco(tmp_path / "other", ids=(2, 1))
    (tmp_path / "other/val/_annotations.json").replace(coco(tmp_path / "set") / "val/_annotations.json")
    dataset = read_dataset(tmp_path / "set")
    assert boxes_of(dataset) == BOXES
    assert [split.category_ids for split in dataset.splits.values()] == [(1, 2), (2, 1)]


def test_numbers_written_as_text_and_a_byte_order_mark(tmp_path):
    for file in coco(tmp_path).glob("*/*.json"):
        write(file, "\ufeff" + json.dumps(json.loads(file.read_text(), parse_int=str)))
    assert boxes_of(read_dataset(tmp_path)) == BOXES


def test_images_may_lie_outside_the_files_folder(tmp_path):
    coco(tmp_path, images="photos/{stem}.jpg", file="meta/{split}.json", name="../photos/{stem}.jpg")
    assert boxes_of(read_dataset(tmp_path / "meta")) == BOXES


def test_namesakes_are_told_apart_by_their_split(tmp_path):
    coco(tmp_path, images="{split}2017/{stem}.jpg", file="annotations/instances_{split}2017.json")
    save(tmp_path / "train2017/c.jpg", picture(0))
    for path in (tmp_path, tmp_path / "annotations/instances_val2017.json"):
        assert read_dataset(path).split("val").images[0].path == tmp_path / "val2017/c.jpg"


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"file": "annotations/{split}.json"},
        {"images": "dive_{split}/{stem}.jpg", "file": "all.json", "name": "dive_{split}/{stem}.jpg"},
    ],
)
def test_a_namesake_elsewhere_does_not_stand_in_for_a_missing_image(tmp_path, layout):
    coco(tmp_path, **layout)
    next(tmp_path.glob("*train/b.jpg")).rename(next(tmp_path.glob("*val")) / "b.jpg")
    assert [image.path.stem for image in read_dataset(tmp_path).split("all").images] == ["a", "empty", "c"]


def test_namesakes_that_nothing_tells_apart_are_a_fault(tmp_path):
    coco(tmp_path, images="dive1/{stem}.jpg", file="labels.json")
    save(tmp_path / "dive2/c.jpg", picture(0))
    with pytest.raises(UwdetError, match=r"'c.jpg' could be .*dive1.* or .*dive2"):
        read_dataset(tmp_path)


def test_crowds_are_ignored_regions(tmp_path):
    coco(tmp_path, edit=lambda document: document["annotations"][0].update(iscrowd=1))
    image = read_dataset(tmp_path).split("train").images[0]
    assert (rows_of(image.ignored), rows_of(image.labels)) == (BOXES["train"]["a"][:1], BOXES["train"]["a"][1:])


def test_a_missing_image_is_a_flaw_and_none_at_all_a_fault(tmp_path):
    (coco(tmp_path) / "train/b.jpg").unlink()
    assert read_dataset(tmp_path).findings.flaw_counts() == {Flaw.LABEL_WITHOUT_IMAGE: 1}
    (tmp_path / "val/c.jpg").unlink()
    with pytest.raises(UwdetError, match=r"none of its images was found, 'c.jpg'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"category_id": 9}, "annotation 1: category 9 does not exist"),
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "annotation 1: nan is not a finite number"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 1: bbox must be"),
        ("annotations", {"bbox": [0.1, 0.1, 0.5, 0.5]}, "annotation 1: the box looks like fractions"),
        ("annotations", {"bbox": [0.7, 0.7, 0.5, 0.5]}, "annotation 1: the box looks like fractions"),
        ("annotations", {"bbox": [300, 2, 9, 9]}, "annotation 1: the box lies far outside"),
        ("images", {"width": 160}, "it gives a.jpg as 160x40, but the image is 80x40"),
        ("images", {"id": ord("b")}, "each image needs an id of its own"),
        ("categories", {"id": 2}, "category id 2 is both 'crab' and 'fish'"),
    ],
)
def test_faults(tmp_path, section, change, message):
    with pytest.raises(UwdetError, match=message):
        read_dataset(coco(tmp_path, edit=lambda document: document[section][0].update(change)))


@pytest.mark.parametrize(
    ("text", "message"), [('{"images": [', "cannot be read as JSON"), ("[]", "not a COCO dataset")]
)
def test_other_json_is_explained(tmp_path, text, message):
    with pytest.raises(UwdetError, match=message):
        read_dataset(write(tmp_path / "a.json", text))


def test_a_broken_file_never_loses_its_split_silently(tmp_path):
    write(coco(tmp_path) / "val/_annotations.json", '{"images": [')
    with pytest.raises(UwdetError, match=r"_annotations\.json cannot be read as JSON"):
        read_dataset(tmp_path)


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    path = coco(tmp_path_factory.mktemp("coco"), images="{stem}.jpg", file="boxes.json") / "boxes.json"
    return path, path.read_text()


FIELDS = {
    "images": ("id", "file_name", "width", "height"),
    "annotations": ("id", "image_id", "category_id", "bbox", "iscrowd"),
    "categories": ("id", "name", "supercategory"),
}
scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text())


@pytest.mark.parametrize(("section", "key"), [(section, key) for section, keys in FIELDS.items() for key in keys])
@given(value=st.one_of(scalars, st.lists(scalars, max_size=4), st.lists(st.floats(), min_size=4, max_size=4)))
def test_any_value_gives_sound_boxes_or_a_message(one_file, section, key, value):
    path, text = one_file
    document = json.loads(text)
    document[section][0][key] = value
    with suppress(UwdetError):
        for image in read_dataset(write(path, json.dumps(document))).split("all").images:
            assert np.all(image.labels.xyxy[:, :2] >= 0) and np.all(image.labels.xyxy[:, 2:] <= (80, 40))
            assert np.all(image.labels.xyxy[:, :2] < image.labels.xyxy[:, 2:])


def test_the_publishers_two_exports_agree(shared):
    yolo, exported = (read_dataset(shared / "data" / name).split("val") for name in ("aquarium", "aquarium-coco"))
    assert yolo.class_names == exported.class_names and exported.category_ids == tuple(range(1, 8))
    assert sum(len(image.labels) for image in exported.images) == 909
    for first, second in zip(yolo.images, exported.images, strict=True):
        np.testing.assert_allclose(rows_of(first.labels), rows_of(second.labels), atol=1)
