import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.formats.datasets import read_dataset
from lightning_uwdet.formats.findings import Flaw
from tests.formats.sample_datasets import (
    BOXES,
    NAMES,
    boxes_of,
    picture,
    rows_of,
    save,
    save_turned,
    voc,
    voc_text,
    write,
)

CRAB = ("crab", 20, 10, 60, 30)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"images": "{split}/images/{stem}.PNG", "labels": "{split}/annotations/{stem}.XML"},
        {"images": "images/{split}/{stem}.jpg", "labels": "annotations/{split}/{stem}.xml"},
    ],
)
def test_layouts(tmp_path, layout):
    write(tmp_path / "metadata.xml", "<survey/>")
    write(tmp_path / "settings.json", "// not quite JSON")
    write(tmp_path / "config.yaml", "class_names: [eel]")
    dataset = read_dataset(voc(tmp_path, **layout))
    assert (boxes_of(dataset), dataset.class_names, dataset.findings.flaws) == (BOXES, NAMES, [])


def test_the_official_layout_with_its_image_sets(tmp_path):
    voc(tmp_path, "VOC2007/JPEGImages/{stem}.jpg", "VOC2007/Annotations/{stem}.xml")
    save(tmp_path / "VOC2007/SegmentationClass/a.png", picture(0))
    save(tmp_path / "VOC2007/SegmentationObject/a.png", picture(0))
    write(tmp_path / "VOC2007/Annotations/a.xml", voc_text([(NAMES[c], *box) for c, *box in BOXES["train"]["a"]]))
    for name, text in {"train": "a\r\nb\r\nempty", "val": "c\n", "trainval": "a\nb\nc", "crab_val": "a -1"}.items():
        write(tmp_path / f"VOC2007/ImageSets/Main/{name}.txt", text)
    dataset = read_dataset(tmp_path)
    assert boxes_of(dataset) == BOXES and dataset.split("train").images[0].path.parent.name == "JPEGImages"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + voc_text([CRAB]).replace("><", ">\r\n\t<"),
        ('<?xml version="1.0" encoding="utf-16"?>' + voc_text([CRAB])).encode("utf-16"),
        voc_text([(" crab ", "20.0", " 10 ", "6e1", 30, "<difficult>0</difficult>")], size=(0, 0)),
        voc_text([(*CRAB, "<part><name>claw</name><bndbox><xmin>1</xmin></bndbox></part>")]),
        voc_text([CRAB]).replace("<annotation>", '<annotation xmlns="urn:voc">'),
    ],
    ids=["windows", "utf-16", "typed", "parts", "namespace"],
)
def test_ways_to_write_a_file(tmp_path, text):
    write(voc(tmp_path) / "val/c.xml", text)
    assert boxes_of(read_dataset(tmp_path)) == BOXES


def test_difficult_objects_are_ignored_regions_and_fractions_are_kept(tmp_path):
    write(voc(tmp_path) / "val/c.xml", voc_text([(*CRAB, "<difficult>1</difficult>"), ("fish", 0.25, 1.5, 9.75, 8)]))
    image = read_dataset(tmp_path).split("val").images[0]
    assert (rows_of(image.ignored), rows_of(image.labels)) == (BOXES["val"]["c"], [(1, 0.25, 1.5, 9.75, 8)])


def test_a_class_list_sets_the_order_and_catches_typos(tmp_path):
    write(voc(tmp_path) / "classes.txt", "fish\ncrab\n")
    assert boxes_of(read_dataset(tmp_path))["val"] == {"c": [(1, *CRAB[1:])]}
    write(tmp_path / "val/c.xml", voc_text([("carb", *CRAB[1:])]))
    with pytest.raises(UwdetError, match=r"c.xml, object 1: class 'carb' is not in classes.txt. Closest match: 'crab'"):
        read_dataset(tmp_path)


def test_files_without_a_partner_are_counted(tmp_path):
    (voc(tmp_path) / "train/empty.xml").rename(tmp_path / "train/orphan.xml")
    dataset = read_dataset(tmp_path)
    assert boxes_of(dataset) == BOXES
    assert dataset.findings.flaw_counts() == {Flaw.LABEL_WITHOUT_IMAGE: 1, Flaw.IMAGE_WITHOUT_LABEL: 1}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_follow_exif_whichever_size_the_file_states(tmp_path, orientation):
    upright = np.zeros((40, 80, 3), np.uint8)
    upright[4:20, 8:24] = 255
    stored = PIL.Image.open(save_turned(tmp_path / "a.png", upright, orientation))
    for box, size, flaws in (((8, 4, 24, 20), (80, 40), 0), (stored.getbbox(), stored.size, 1)):
        write(tmp_path / "a.xml", voc_text([("crab", *box)], size))
        dataset = read_dataset(tmp_path)
        assert boxes_of(dataset) == {"all": {"a": [(0, 8, 4, 24, 20)]}} and len(dataset.findings.flaws) == flaws


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc_text([CRAB], size=(40, 80)), "c.xml: it gives c.jpg as 40x80, but the image is 80x40"),
        (voc_text([("crab", 60, 10, 20, 30)]), "c.xml, object 1: the box has a negative width"),
        (voc_text([CRAB, ("crab", "", 10, 20, 30)]), "c.xml, object 2: <bndbox> lacks xmin"),
        (voc_text([("", *CRAB[1:])]), "c.xml, object 1: the object has no name"),
        (voc_text([CRAB])[:-20], "c.xml: the file cannot be read as XML.*line 1"),
        ('<!DOCTYPE a [<!ENTITY e "crab">]>' + voc_text([("&e;", *CRAB[1:])]), "c.xml: the file cannot be read as XML"),
        ("<annotations/>", "c.xml: this is not a Pascal VOC file"),
    ],
)
def test_faults(tmp_path, text, message):
    write(voc(tmp_path) / "val/c.xml", text)
    with pytest.raises(UwdetError, match=message):
        read_dataset(tmp_path)
    assert boxes_of(read_dataset(tmp_path, skip_faulty=True)) == {"train": BOXES["train"]}


@pytest.fixture(scope="module")
def one_image(tmp_path_factory):
    return save(tmp_path_factory.mktemp("voc") / "a.jpg", picture(0))


@given(st.lists(st.tuples(*(st.integers(-5, limit) for limit in (70, 30, 15, 15))), min_size=1, max_size=6))
def test_any_boxes_come_out_inside_the_image_and_once(one_image, shapes):
    boxes = [(x, y, x + abs(width), y + abs(height)) for x, y, width, height in shapes]
    write(one_image.with_suffix(".xml"), voc_text([("crab", *box) for box in boxes]))
    clipped = [(0, max(x1, 0), max(y1, 0), min(x2, 80), min(y2, 40)) for x1, y1, x2, y2 in boxes]
    expected = [row for row in dict.fromkeys(clipped) if row[3] > row[1] and row[4] > row[2]]
    assert boxes_of(read_dataset(one_image.parent)) == {"all": {"a": expected}}
