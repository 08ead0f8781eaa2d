import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lightning_uwdet.analysis.corruptions import CORRUPTIONS
from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.formats.coco_results import write_coco_results

NAMES = ["<b>x</b>", "=1+1", "a_b%"]


@pytest.fixture(scope="module")
def stored(scenes, tmp_path_factory):
    """Flags for scenes with awkward names and one leaked image, and for predictions that are right but for that one."""
    folder = shutil.copytree(scenes.parent, tmp_path_factory.mktemp("stored") / "data")
    (folder / "data.yaml").write_text(yaml.safe_dump(yaml.safe_load(scenes.read_text()) | {"names": NAMES}))
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        shutil.copy(folder / "val" / kind / f"val0.{suffix}", folder / "train" / kind / f"copy.{suffix}")
    images = open_dataset(folder).split("val").images[1:]
    found = [(image.path.stem, replace(image.labels, scores=np.full(len(image.labels), 0.9))) for image in images]
    write_coco_results(folder.parent / "results.json", found, range(3))
    return f"--data={folder}", f"--predictions={folder.parent / 'results.json'}"


def test_stored_predictions_need_no_torch_and_names_stay_text(stored, tmp_path):
    script = "import sys; from lightning_uwdet.cli import main; main(); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", script, "evaluate", *stored, f"--output={tmp_path}", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["map"] < result["unseen"]["map"] == result["precision"] == 1
    assert (result["leaked"], result["unseen"]["images"]) == (1, 6)
    assert [entry["name"] for entry in result["per_class"]] == NAMES

    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page and "val0.jpg" in page
    with (tmp_path / "tables/classes.csv").open() as file:
        assert [row["class"] for row in csv.DictReader(file)] == ["all", "<b>x</b>", "'=1+1", "a_b%"]
    assert r"a\_b\%" in (tmp_path / "tables/classes.tex").read_text()


def test_a_class_map_applies_to_stored_predictions_too(cli, stored, tmp_path):
    class_map = json.dumps({"<b>x</b>": None, "=1+1": "thing", "a_b%": "thing"})
    flags = f"--class_map={class_map}", "--rule=papers", "--score_threshold=0.5"
    result = cli("evaluate", *stored, *flags, f"--output={tmp_path}", "--json").json
    assert [entry["name"] for entry in result["per_class"]] == ["thing"]
    assert (result["unseen"]["map"], result["precision"], result["score_threshold"]) == pytest.approx((0.995, 1, 0.5))


def test_a_model_is_scored_under_each_corruption(cli, trained_run, scenes, tmp_path):
    flags = f"--model={trained_run / 'best.ckpt'}", f"--data={scenes}", "--split=test", "--corruptions"
    result = cli("evaluate", *flags, f"--output={tmp_path}", "--json").json
    assert list(result["corruptions"]) == list(CORRUPTIONS) and result["images"] == 4
    assert (tmp_path / "predictions.json").exists() and (tmp_path / "figures/corruptions.pdf").exists()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--model=m.ckpt", "name one thing"), ("--corruptions=true", "need --model"), ("--split=vall", "'val'")],
)
def test_a_mistake_is_one_message_and_writes_nothing(cli, stored, tmp_path, flag, cause):
    outcome = cli("evaluate", *stored, flag, f"--output={tmp_path / 'out'}")
    assert outcome.status == 1 and cause in outcome.stderr and not (tmp_path / "out").exists()


def test_real_predictions_score_as_in_pycocotools(cli, shared, tmp_path):
    data = shared / "data/aquarium-coco"
    flags = f"--model={shared / 'reference/yolo11n-aquarium.pt'}", f"--data={data}"
    result = cli("evaluate", *flags, f"--output={tmp_path}", "--json").json
    truth = COCO(next(data.rglob("*.json")))
    for annotation in truth.anns.values():  # the publisher rounds areas, and pycocotools takes id 0 for "unmatched"
        annotation |= {"area": annotation["bbox"][2] * annotation["bbox"][3], "id": annotation["id"] + 1}
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(str(tmp_path / "predictions.json")), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    ours = [result["map"], result["map50"], *(entry["map"] for entry in result["by_size"].values())]
    assert ours == pytest.approx(scorer.stats[[0, 1, 3, 4, 5]], abs=1e-6) and result["map50"] > 0.1


def test_results_for_a_dataset_without_splits_are_scored_on_the_images_that_they_are_for(cli, scenes, tmp_path):
    for kind in ("images", "labels"):
        shutil.copytree(scenes.parent / "train" / kind, tmp_path / "data" / kind)
    dataset = open_dataset(tmp_path / "data")
    for split in ("val", "all"):
        images = dataset.split(split).images
        found = [(image.path.stem, replace(image.labels, scores=np.full(len(image.labels), 0.9))) for image in images]
        write_coco_results(results := tmp_path / f"{split}.json", found, range(3))
        flags = [f"--data={tmp_path / 'data'}", f"--predictions={results}"]
        result = cli("evaluate", *flags, f"--output={tmp_path / split}", "--json").json
        assert (result["split"], result["map"]) == (split, 1)
    assert "is not among" in cli("evaluate", *flags, "--split=val", f"--output={tmp_path / 'refused'}").stderr
