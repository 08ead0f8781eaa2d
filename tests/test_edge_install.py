"""The commands of an install without torch. `.ci/run` makes one with `scripts/install-edge`."""

import csv
import json
import os
import subprocess
from pathlib import Path

import onnx
import pytest

from lightning_uwdet import export, load
from lightning_uwdet.core.images import list_images
from lightning_uwdet.exporting.graph import save
from tests.models import write_colour_model
from tests.videos import BLUE, RED, scene, steady, write_video

EDGE = Path(os.environ.get("UWDET_EDGE", ""))
pytestmark = pytest.mark.skipif(not EDGE.name, reason="set UWDET_EDGE to a folder that scripts/install-edge has made")
both_formats = pytest.mark.parametrize("suffix", [".onnx", ".xml"])


def run(program, *arguments, folder):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.run(
        [EDGE / "bin" / program, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


def result_of(*arguments, folder):
    done = run("uwdet", *arguments, "--json", folder=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_what_needs_torch_says_so_in_one_line(trained_run, tmp_path):
    assert "No module named 'torch'" in run("python", "-c", "import torch", folder=tmp_path).stderr
    for arguments in (["fit"], ["predict", "--model", trained_run / "best.ckpt", "--source", trained_run]):
        done = run("uwdet", *arguments, folder=tmp_path)
        assert done.returncode == 1
        assert "is not installed" in done.stderr and done.stderr.endswith("run: pip install .\n")
        assert done.stderr.count("\n") == 1


@both_formats
def test_predict_gives_the_checkpoints_scores(trained_run, scenes, suffix, tmp_path):
    model, image = export(trained_run / "best.ckpt", tmp_path / f"model{suffix}").model, list_images(scenes.parent)[0]
    result_of("predict", "--model", model, "--source", image, "--score_threshold=0", "--output=out", folder=tmp_path)
    with (tmp_path / "out/detections.csv").open() as file:
        scores = [float(row["score"]) for row in csv.DictReader(file)]
    assert scores[:5] == pytest.approx(load(trained_run / "best.ckpt", score_threshold=0)(image).scores[:5], abs=1e-5)
    assert (tmp_path / "out/pictures" / image.name).exists()


@both_formats
def test_video_is_drawn_and_counted(suffix, tmp_path):
    save(onnx.load(write_colour_model(tmp_path / "graph.onnx")), model := tmp_path / f"colours{suffix}")

    def picture(time):
        return scene((RED, (4 + 4 * time, 6, 24 + 4 * time, 22)), (RED, (90, 70, 110, 86)), (BLUE, (50, 40, 70, 56)))

    flags = ["--model", model, "--source", write_video(tmp_path / "videos/reef.mp4", picture, steady(3))]
    assert result_of("predict", *flags, "--output=drawn", folder=tmp_path)["detections"] == 3 * 30
    assert (tmp_path / "drawn/videos/reef.mp4").stat().st_size
    summary = result_of("count", *flags, "--output=counts", folder=tmp_path)["summary"]
    assert {row["class"]: row["max_n"] for row in summary} == {"red": 2, "green": 0, "blue": 1}
    assert (tmp_path / "counts/report.html").exists()
