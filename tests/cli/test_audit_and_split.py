import csv
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO

from lightning_uwdet.formats.datasets import read_dataset
from tests.formats.sample_datasets import BOXES, boxes_of, coco, flat_yolo, picture, rows_of, voc, voc_text, write, yolo

HOSTILE_NAME = "=<script>$x^$"


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """Of the five val images, two are copies of train images, and one only shares a train image's source name."""
    pictures = {f"train/{name}.jpg": picture(seed, 128, 96) for seed, name in enumerate("abcdefghij")}
    pictures |= {f"val/{name}.jpg": picture(seed, 128, 96) for seed, name in enumerate(["a", "k", "c_aug1"], 20)}
    pictures |= {"val/l.jpg": pictures["train/a.jpg"], "val/m.jpg": np.fliplr(pictures["train/b.jpg"])}
    pictures |= {"test/n.jpg": np.flipud(pictures["val/k.jpg"]), "test/o.jpg": picture(30, 128, 96)}
    root = flat_yolo(tmp_path_factory.mktemp("leaky"), pictures)
    write(root / "classes.txt", f"{HOSTILE_NAME}\nSea star\nsea_stars")
    return root


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_audit_reports_leaks_by_their_evidence(cli, leaky, tmp_path):
    result = cli("audit", "--data", leaky, "--output", tmp_path, "--json").json
    keys = ("images", "leaked", "identical", "same_source")
    assert [[split[key] for key in keys] for split in result["splits"].values()] == [
        [10, 0, 0, 0],
        [5, 2, 1, 1],
        [2, 1, 0, 0],
    ]
    assert result["similar_class_names"] == [["Sea star", "sea_stars"]]
    evidence = [(row["evidence"], row["change"]) for row in read_csv(tmp_path / "leaks.csv")]
    assert evidence == [
        ("same source name", ""),
        ("identical bytes", ""),
        ("same picture", "mirrored"),
        ("same picture", "flipped"),
    ]
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/jpeg") == 4 and "<script>" not in page and "&lt;script&gt;" in page
    assert read_csv(tmp_path / "classes.csv")[0]["class"] == f"'{HOSTILE_NAME}"


def test_audit_counts_and_lists_faults_with_status_zero(cli, tmp_path):
    yolo(tmp_path / "set")
    write(tmp_path / "set/train/labels/empty.txt", "7 0.5 0.5 0.1 0.1")
    write(tmp_path / "set/train/labels/b.txt", "1 0.5 0.5 0.04 0.08\n1 0.2 0.2 0.1 0.2\n1 0.2 0.2 0.1 0.2")
    result = cli("audit", "--data", tmp_path / "set", "--output", tmp_path / "out", "--json").json
    train = result["splits"]["train"]
    assert result["classes"] == result["rare_classes"] == ["crab", "fish"]
    assert train["per_class"] == {"crab": {"images": 1, "boxes": 1}, "fish": {"images": 2, "boxes": 3}}
    assert (train["boxes"], train["box_sizes"]) == (4, {"small": 1, "medium": 1, "large": 2})
    assert result["flaws"] == {"duplicate_box": 1} and [fault["place"] for fault in result["faults"]] == ["line 1"]
    outcome = cli("audit", "--data", tmp_path / "set", "--output", tmp_path / "text")
    assert outcome.status == 0 and "empty.txt, line 1: class 7 does not exist" in outcome.stdout


def test_audit_of_a_dataset_without_any_object(cli, tmp_path):
    for label in voc(tmp_path / "set").glob("*/*.xml"):
        write(label, voc_text([]))
    result = cli("audit", "--data", tmp_path / "set", "--output", tmp_path / "out", "--json").json
    assert (result["classes"], result["splits"]["train"]["images_without_objects"]) == ([], 3)


def test_split_deals_every_image_anew_and_leaves_no_leak(cli, leaky, tmp_path):
    result = cli("split", "--data", leaky, "--output", tmp_path / "new", "--json").json
    assert sum(split["images"] for split in result["splits"].values()) == 17 and result["dropped"] == 0
    audit = cli("audit", "--data", result["path"], "--output", tmp_path / "audit", "--json").json
    assert {name: split["leaked"] for name, split in audit["splits"].items()} == {"train": 0, "val": 0, "test": 0}
    assert audit["classes"][0] == HOSTILE_NAME and audit["flaws"] == {}
    sources = read_csv(tmp_path / "new/sources.csv")  # train/a.jpg and val/a.jpg must both survive
    assert len({row["source"] for row in sources}) == 17
    assert all(
        (tmp_path / "new" / row["image"]).read_bytes() == (leaky / row["source"]).read_bytes() for row in sources
    )


def test_split_can_keep_the_splits_and_drop_the_leaks(cli, leaky, tmp_path):
    assert cli("split", "--data", leaky, "--output", tmp_path, "--keep_splits", "true", "--json").json["dropped"] == 4
    kept = {row["source"] for row in read_csv(tmp_path / "sources.csv")}
    assert kept == {f"train/{name}.jpg" for name in "abcdefghij"} | {"val/a.jpg", "val/k.jpg", "test/o.jpg"}


@pytest.mark.parametrize("make", [yolo, coco, voc])
def test_split_keeps_the_boxes(cli, tmp_path, make):
    result = cli(
        "split", "--data", make(tmp_path / "set"), "--output", tmp_path / "new", "--keep_splits=true", "--json"
    )
    assert boxes_of(read_dataset(result.json["path"])) == BOXES


def test_split_keeps_ids_and_crowds_in_a_file_that_pycocotools_reads(cli, tmp_path):
    data = coco(tmp_path / "set", ids=(0, 17), edit=lambda document: document["annotations"][0].update(iscrowd=1))
    assert cli("split", "--data", data, "--output", tmp_path / "new", "--keep_splits=true").status == 0
    annotations = COCO(tmp_path / "new/train/annotations.json").imgToAnns[ord("a")]
    found = [(annotation["category_id"], annotation["iscrowd"], annotation["bbox"]) for annotation in annotations]
    assert found == [(17, 0, [40, 10, 40, 30]), (0, 1, [8, 4, 16, 16])]
    assert rows_of(read_dataset(tmp_path / "new").split("val").images[0].ignored) == BOXES["val"]["c"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--val_share=0.7", "--test_share=0.3"], "leave nothing to train on"),
        (["--val_share=20"], "val_share must be between 0 and 1"),
        (["--keep_splits=true", "--val_share=0.1"], "Leave out val_share"),
        (["--seed=-1"], "seed must be at least 0"),
    ],
)
def test_split_refuses_wrong_settings_before_writing(cli, leaky, tmp_path, flags, message):
    outcome = cli("split", "--data", leaky, "--output", tmp_path / "new", *flags)
    assert outcome.status == 1 and message in outcome.stderr and not (tmp_path / "new").exists()


@pytest.mark.parametrize("verb", ["audit", "split"])
def test_nothing_is_written_into_the_dataset_or_over_other_files(cli, leaky, tmp_path, verb):
    assert "inside the dataset" in cli(verb, "--data", leaky, "--output", leaky / "out").stderr
    assert not (leaky / "out").exists()
    write(tmp_path / "notes.txt", "mine")
    assert "already holds something" in cli(verb, "--data", leaky, "--output", tmp_path).stderr


def test_the_verbs_import_no_heavy_library():
    code = "import sys, lightning_uwdet.cli.audit, lightning_uwdet.cli.split; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "matplotlib", "scipy"} & set(modules)
