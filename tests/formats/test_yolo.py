import shutil
import unicodedata

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.datasets import read_dataset
from lightning_uwdet.formats.findings import Flaw
from lightning_uwdet.formats.listing import LabelError
from lightning_uwdet.formats.yolo_description import read_class_names
from lightning_uwdet.formats.yolo_labels import parse_row
from tests.formats.sample_datasets import BOXES, NAMES, boxes_of, picture, save, save_turned, write, yolo

SPLITS = "train: train/images\nval: val/images\n"
NAMED = "names: [crab, fish]\n"


def assert_clean(path):
    dataset = read_dataset(path)
    assert (boxes_of(dataset), dataset.class_names, dataset.findings.flaws) == (BOXES, NAMES, [])


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnc: 2\n" + NAMED,
        "train: /content/drive/set/train/images\nval: /content/drive/set/val/images\ntest: /x/test/images\n" + NAMED,
        "train: C:\\Users\\me\\set\\train\\images\nval: C:\\Users\\me\\set\\val\\images\n" + NAMED,
        "path: /home/other/set\n" + SPLITS + "test:\n" + NAMED,
        "path: ../datasets/set\n" + SPLITS + NAMED,
        "train: ./train\nvalid: [valid/images/]\ntest: null\n" + NAMED,
        SPLITS + "names:\n  1: fish\n  0: crab\n",
        SPLITS + "names: {'0': crab, '1': ' fish'}  # comment\n",
        "\ufeff" + (SPLITS + NAMED).replace("\n", "\r\n"),
        (SPLITS + NAMED).encode("utf-16"),
        NAMED,
    ],
)
def test_ways_to_write_the_description(tmp_path, text):
    assert_clean(write(yolo(tmp_path / "set"), text))
    assert_clean(tmp_path / "set")


@pytest.mark.parametrize("name", ["007", "no", "1.10", "null", "1e3", "Größe: 1"])
def test_names_stay_as_typed(tmp_path, name):
    quoted = f"'{name}'" if ":" in name else name
    assert read_dataset(write(yolo(tmp_path), f"{SPLITS}names: [0, {quoted}]")).class_names == ("0", name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPLITS + "nc: 3\n" + NAMED, "nc is 3, but there are 2 names"),
        (SPLITS + "names: {1: crab, 2: fish}", "count from 0"),
        (SPLITS + "names: {0: crab, 0: fish}", "'0' is given twice"),
        (SPLITS + "names: [crab, crab]", "both named 'crab'"),
        (SPLITS + "names: crab fish", "names must be a list"),
        (SPLITS + "names: [crab", "cannot be read as YAML"),
        (SPLITS + "nc: 99999999999", "whole number up to"),
        ("train: trian/images\nval: val/images\n" + NAMED, "Closest match: 'train/images'"),
        ("- just\n- a list", "does not describe a dataset"),
    ],
)
def test_a_wrong_description_names_the_cause(tmp_path, text, message):
    with pytest.raises(UwdetError, match=message):
        read_dataset(write(yolo(tmp_path), text))


def test_folders_beside_the_description_win_over_another_dataset_above(tmp_path):
    yolo(tmp_path)
    write(tmp_path / "val/labels/c.txt", "")
    assert_clean(write(yolo(tmp_path / "set"), "train: ../train/images\nval: ../val/images\n" + NAMED))


def test_a_description_may_lie_in_a_folder_of_its_own(tmp_path):
    yolo(tmp_path)
    assert_clean(write(tmp_path / "configs/fish.yml", "train: ../train/images\nval: ../val/images\n" + NAMED))


def test_a_missing_test_split_never_stands_for_all_images(tmp_path):
    yolo(tmp_path, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt")
    assert_clean(write(tmp_path / "data.yaml", "train: images/train\nval: images/val\ntest: /x/test/images\n" + NAMED))


@pytest.mark.parametrize("parent", ["plain", "images", "test/images/mes données"])
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{split}/images/{stem}.jpg", "{split}/labels/{stem}.txt"),
        ("images/{split}/{stem}.JPEG", "labels/{split}/{stem}.TXT"),
        ("images/{split}2017/dive 1/{stem}.png", "labels/{split}2017/dive 1/{stem}.txt"),
        ("{split}/{stem}.webp", "{split}/{stem}.txt"),
        ("{split}_images/{stem}.bmp", "{split}_labels/{stem}.txt"),
        ("{split}/Images/{stem}.tif", "{split}/Labels/{stem}.txt"),
    ],
)
def test_layouts_without_a_description(tmp_path, parent, images, labels):
    assert_clean(yolo(tmp_path / parent / "set", images, labels, description=False))


@pytest.mark.parametrize("prefix", ["./", "", "/elsewhere/set/", "data\\"])
@pytest.mark.parametrize("described", [True, False])
def test_list_files(tmp_path, prefix, described):
    yolo(tmp_path, "images/{stem}.jpg", "labels/{stem}.txt", description=False)
    for split, images in BOXES.items():
        write(tmp_path / f"{split}.txt", "\ufeff" + "".join(f"{prefix}images/{stem}.jpg\r\n\r\n" for stem in images))
    assert_clean(write(tmp_path / "data.yaml", "train: train.txt\nval: val.txt\n") if described else tmp_path)


def test_a_listed_image_that_is_missing_is_a_fault(tmp_path):
    yolo(tmp_path, "images/{stem}.jpg", "labels/{stem}.txt", description=False)
    write(tmp_path / "train.txt", "images/a.jpg\nimages/gone.jpg")
    with pytest.raises(UwdetError, match=r"train.txt, line 2: the image 'images/gone.jpg' does not exist"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0 0.2 0.3 0.2 0.4\r\n\r\n1 0.75 0.625 0.5 0.75\r\n",
        "  0.0\t.2\t3e-1\t0.2\t0.4 \n\n\n1.000000 0.75  0.625 0.5 0.75",
        "0 0.1 0.1 0.3 0.1 0.2 0.5\n1 0.5 0.25 1 0.25 1 1 0.5 1",
        "0 0.2 0.3 0.2 0.4\r1 0.5 0.25 1 0.25 1 1 0.5 1",
    ],
    ids=["windows", "typed", "polygons", "mixed"],
)
def test_ways_to_write_a_label_file(tmp_path, text):
    description = yolo(tmp_path)
    write(tmp_path / "train/labels/a.txt", text)
    assert_clean(description)


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    description = write(yolo(tmp_path), SPLITS + NAMED + "kpt_shape: [2, 2]")
    write(tmp_path / "val/labels/c.txt", "0 0.5 0.5 0.5 0.5 0.3 0.3 0.4 0.4")
    assert_clean(description)


def test_an_archive_from_a_mac(tmp_path):
    yolo(tmp_path / "set")
    for litter in ("set/train/images/._a.jpg", "set/train/labels/._a.txt", "__MACOSX/set/train/images/a.jpg"):
        write(tmp_path / litter, b"\x00\x05\x16\x07")
    assert_clean(tmp_path)
    (tmp_path / "set/val/images/c.jpg").rename(tmp_path / "set/val/images" / unicodedata.normalize("NFD", "é.jpg"))
    (tmp_path / "set/val/labels/c.txt").rename(tmp_path / "set/val/labels" / unicodedata.normalize("NFC", "é.txt"))
    assert list(boxes_of(read_dataset(tmp_path))["val"].values()) == [BOXES["val"]["c"]]


def test_fractions_refer_to_the_upright_image(tmp_path):
    description = yolo(tmp_path)
    save_turned(tmp_path / "val/images/c.jpg", picture(0), 6)
    assert_clean(description)


def test_one_split_is_read_with_the_names_above_it(tmp_path):
    yolo(tmp_path)
    for folder in ("val", "val/images"):
        dataset = read_dataset(tmp_path / folder)
        assert (boxes_of(dataset), dataset.class_names) == ({"val": BOXES["val"]}, NAMES)


def test_classes_without_names_are_numbered(tmp_path):
    yolo(tmp_path).unlink()
    assert read_dataset(tmp_path).class_names == ("0", "1")


def test_a_runs_pictures_inside_the_dataset_are_not_data(tmp_path):
    yolo(tmp_path, "{stem}.jpg", "{stem}.txt", description=False)
    save(tmp_path / "runs/fit-1/batch.jpg", picture(0))
    assert boxes_of(read_dataset(tmp_path)) == {"all": BOXES["train"] | BOXES["val"]}


def test_images_beside_a_test_folder_are_for_training_and_keep_their_labels_to_themselves(tmp_path):
    yolo(tmp_path, "images/{stem}.jpg", "labels/{stem}.txt", description=False)
    save(tmp_path / "test/c.jpg", picture(0))
    with pytest.raises(UwdetError, match="no labels were found for the 1 images of the test split"):
        read_dataset(tmp_path)
    write(tmp_path / "test/c.txt", "")
    assert boxes_of(read_dataset(tmp_path)) == {"train": BOXES["train"] | BOXES["val"], "test": {"c": []}}


def test_images_outside_the_splits_are_counted(tmp_path):
    yolo(tmp_path, description=False)
    write(save(tmp_path / "rejected/d.jpg", picture(0)).with_suffix(".txt"), "")
    dataset = read_dataset(tmp_path)
    assert boxes_of(dataset) == BOXES and dataset.findings.flaw_counts() == {Flaw.IMAGE_IN_NO_SPLIT: 1}


def test_flaws_are_mended_and_counted(tmp_path):
    description = yolo(tmp_path)
    rows = ["0 0.2 0.3 0.2 0.4", "0 0.2 0.3 0.2 0.4", "1 0.76 0.625 0.52 0.75", "1 0.5 0.5 0 0.2"]
    write(tmp_path / "train/labels/a.txt", "\n".join(rows))
    write(tmp_path / "train/labels/orphan.txt", rows[0])
    write(tmp_path / "train/labels/classes.txt", "crab\nfish")
    (tmp_path / "train/labels/empty.txt").unlink()
    dataset = read_dataset(description)
    assert boxes_of(dataset) == BOXES
    assert {(flaw.cause, flaw.path.name, flaw.place) for flaw in dataset.findings.flaws} == {
        (Flaw.DUPLICATE_BOX, "a.txt", "line 2"),
        (Flaw.BOX_OUTSIDE, "a.txt", "line 3"),
        (Flaw.EMPTY_BOX, "a.txt", "line 4"),
        (Flaw.LABEL_WITHOUT_IMAGE, "orphan.txt", ""),
        (Flaw.IMAGE_WITHOUT_LABEL, "empty.jpg", ""),
    }


def test_every_fault_is_listed_at_once_or_skipped(tmp_path):
    description = yolo(tmp_path)
    rows = {
        "2 0.5 0.5 0.1 0.1": "class 2 does not exist; the dataset names 2 classes (0 to 1)",
        "0.5 0.5 0.5 0.1 0.1": "class 0.5 does not exist",
        "-1 0.5 0.5 0.1 0.1": "class -1 does not exist",
        "0 40 20 10 10": "40 looks like pixels",
        "0 nan 0.5 0.1 0.1": "'nan' is not a finite number",
        "0 0,5 0,5 0,1 0,1": "'0,5' is not a number. Write decimals with a point",
        "fish 0.5 0.5 0.1 0.1": "'fish' is not a number",
        "0 0.5 0.5 0.1 0.1 0.93": "6 values",
        "0 0.5 0.5 -0.1 0.1": "the box has a negative width",
        "0 0.9 0.9 1 1": "the box lies far outside",
    }
    write(tmp_path / "train/labels/a.txt", "\n".join(rows))
    cut = tmp_path / "train/images/b.jpg"
    write(cut, cut.read_bytes()[:-100])
    with pytest.raises(UwdetError, match="has 11 faults") as caught:
        read_dataset(description)
    for number, cause in enumerate(rows.values(), 1):
        assert f"a.txt, line {number}: {cause}" in str(caught.value)
    assert "b.jpg: not a readable image" in str(caught.value)
    assert boxes_of(read_dataset(description, skip_faulty=True)) == {"train": {"empty": []}, "val": BOXES["val"]}


def test_label_files_that_are_huge_or_not_text_are_faults(tmp_path):
    description = yolo(tmp_path)
    with (tmp_path / "train/labels/a.txt").open("wb") as file:
        file.truncate(17 * 2**20)
    write(tmp_path / "train/labels/b.txt", "0 0.5 0.5 0.1 0.1".encode("utf-16"))
    with pytest.raises(UwdetError, match=r"a.txt: the file is larger than the limit of 16 MB.\n.*b.txt: .* not UTF-8"):
        read_dataset(description)


def test_a_split_without_labels_is_a_fault(tmp_path):
    description = yolo(tmp_path)
    shutil.rmtree(tmp_path / "val/labels")
    with pytest.raises(UwdetError, match="no labels were found for the 1 images of the val split"):
        read_dataset(description)


fractions = st.floats(0, 1)


@given(st.integers(0, 4), st.lists(st.tuples(fractions, fractions), min_size=3, max_size=9))
def test_a_polygon_and_its_bounding_box_agree(class_id, points):
    low, high = np.min(points, axis=0), np.max(points, axis=0)
    for values in (np.ravel(points), [*(low + high) / 2, *(high - low)]):
        assert parse_row([str(class_id), *map(str, values)], 1, 5)[:5] == pytest.approx((*low, *high, class_id))


@given(st.lists(st.one_of(st.floats().map(str), fractions.map(str), st.just("1"), st.text(min_size=1)), min_size=1))
def test_any_row_is_parsed_or_explained(words):
    try:
        row = parse_row(words, 1, 3)
    except LabelError as error:
        assert str(error)
    else:
        assert row[4] in range(3) and not np.isnan(row[:4]).any()


@given(st.lists(st.text(min_size=1).filter(lambda name: name == name.strip()), min_size=1, unique=True), st.booleans())
def test_any_names_read_back(tmp_path_factory, names, as_mapping):
    text = yaml.safe_dump({"names": dict(enumerate(names)) if as_mapping else names})
    assert read_class_names(write(tmp_path_factory.getbasetemp() / "names.yaml", text)) == tuple(names)
