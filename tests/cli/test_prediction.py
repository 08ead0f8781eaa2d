import csv
import json
import shutil

import numpy as np
import pytest

from lightning_uwdet import UwdetError, list_blocks, load
from lightning_uwdet.core.images import read_image


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_predict_writes_what_the_detector_finds_and_reports_a_bad_file(cli, trained_run, scenes, tmp_path):
    source, output, model = tmp_path / "dive", tmp_path / "out", trained_run / "best.ckpt"
    for folder, index in (("day 1", 0), ("day 2", 1)):
        (source / folder).mkdir(parents=True)
        shutil.copy(scenes.parent / f"val/images/val{index}.jpg", source / folder / "frame.JPG")
    (source / "cut.jpg").write_bytes((source / "day 1/frame.JPG").read_bytes()[:900])
    outcome = cli("predict", "--model", model, "--source", source, "--output", output, "--score_threshold=0.002")
    assert outcome.status == 1
    assert "cut.jpg" in outcome.stderr

    found = load(model, score_threshold=0.002)(source / "day 2/frame.JPG")
    rows = [row for row in rows_of(output / "detections.csv") if row["image"] == "day 2/frame.JPG"]
    assert len(found)
    assert [float(row["score"]) for row in rows] == pytest.approx(found.scores, abs=1e-4)
    counts = {row["image"]: row["detections"] for row in rows_of(output / "images.csv")}
    assert (counts["day 2/frame.JPG"], counts["cut.jpg"]) == (str(len(found)), "")
    assert len(json.loads((output / "detections.json").read_text())) == len(rows_of(output / "detections.csv"))
    assert read_image(output / "pictures/day 1/frame.JPG").shape == (96, 128, 3)


def test_results_are_not_read_back_as_images(cli, trained_run, scenes, tmp_path, monkeypatch):
    shutil.copy(scenes.parent / "val/images/val0.jpg", tmp_path)
    monkeypatch.chdir(tmp_path)
    command = ["predict", "--model", trained_run / "best.ckpt", "--source", ".", "--json"]
    assert [cli(*command).json["images"] for _ in range(2)] == [1, 1]


def test_the_detector_takes_arrays_of_any_shape_and_refuses_others(trained_run):
    detector = load(trained_run / "best.ckpt", score_threshold=0)
    shapes = [(50, 300, 3), (97, 31, 3), (1, 1, 3)]
    for (height, width, _), found in zip(
        shapes, detector.detect_batch([np.zeros(s, "u1") for s in shapes]), strict=True
    ):
        assert len(found)
        assert ((found.xyxy >= 0) & (found.xyxy <= [width, height] * 2)).all()
    with pytest.raises(UwdetError, match="RGB uint8"):
        detector(np.zeros((3, 64, 64), np.float32))


def test_blocks_lists_all_and_a_wrong_verb_names_the_nearest(cli):
    assert list(cli("blocks", "--json").json["blocks"]) == list_blocks()
    assert "reduction=16" in cli("blocks").stdout
    assert "Closest match: 'predict'" in cli("predcit").stderr
