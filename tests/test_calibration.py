import shutil

import numpy as np
import pytest

from lightning_uwdet import calibration, load
from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.core.detections import Detections


@pytest.fixture
def calibrate(cli, trained_run, scenes, monkeypatch):
    """Run the verb on a model that gives each object the score `hit`, and a box in each image's corner `stray`."""
    passes = []

    def run(output, *flags, hit=0.5, stray=0.3, data=scenes):
        def detect(_detector, split, name):
            passes.append(name)
            objects = [image.labels for image in split.images]
            extra = 0.2 if name == "test" else 0
            return [
                Detections([*each.xyxy, [0, 0, 3, 3]], [*each.class_ids, 0], [hit] * len(each) + [stray + extra])
                for each in objects
            ]

        monkeypatch.setattr(calibration, "detect_split", detect)
        return cli("calibrate", f"--model={trained_run / 'best.ckpt'}", f"--data={data}", f"--output={output}", *flags)

    run.passes = passes
    return run


def test_fits_on_val_reports_on_test_and_writes_a_new_model(calibrate, trained_run, tmp_path):
    original = (trained_run / "best.ckpt").read_bytes()
    result = calibrate(tmp_path, "--json").json
    assert result["threshold"] == pytest.approx(0.4) and calibrate.passes == ["val", "test"]
    assert [row["threshold"] for row in result["pooled"]["rows"]] == pytest.approx(np.linspace(0.1, 0.6, 11))
    val, test = (result["trials"][name]["pooled"] for name in ("val", "test"))
    assert (val["bias"]["value"], test["bias"]["value"], test["false_alarms"], test["misses"]) == (0, 1, 4, 0)
    assert load(result["model"]).card.count_threshold == result["threshold"]
    assert (trained_run / "best.ckpt").read_bytes() == original and (tmp_path / "report.html").exists()


def test_the_sweep_reaches_a_high_crossing_and_no_model_is_overwritten(calibrate, tmp_path):
    result = calibrate(tmp_path / "new.ckpt", "--json", hit=0.9, stray=0.72).json
    assert result["threshold"] == pytest.approx(0.81) and result["pooled"]["rows"][-1]["threshold"] == 0.85
    assert "already exists" in calibrate(tmp_path / "new.ckpt").stderr


def test_no_root_in_range_is_a_message_and_no_model(calibrate, tmp_path):
    outcome = calibrate(tmp_path, "--low=0.1", "--high=0.6", hit=0.9, stray=0.7)
    assert outcome.status == 1 and "too many at each. The totals agree at 0.800" in outcome.stderr
    assert not list(tmp_path.glob("*.ckpt")) and (tmp_path / "report.html").exists()


def test_copies_of_training_images_are_left_out(calibrate, scenes, tmp_path):
    data = shutil.copytree(scenes.parent, tmp_path / "data")
    shutil.copy(data / "train/images/train0.jpg", data / "val/images/val0.jpg")
    result = calibrate(tmp_path / "out", "--json", data=data).json
    assert result["trials"]["val"]["images"] == 6 and "1 of 7 val images" in result["notes"][0]


def test_a_real_model_then_predicts_the_true_total(cli, shared, tmp_path):
    flags = f"--model={shared / 'reference/yolo11n-aquarium.pt'}", f"--data={shared / 'data/aquarium-coco'}"
    result = cli("calibrate", *flags, f"--output={tmp_path}", "--json").json
    detector = load(result["model"], score_threshold=result["threshold"])
    images = open_dataset(shared / "data/aquarium-coco").split("val").images
    assert sum(len(detector(image.path)) for image in images) == 909
