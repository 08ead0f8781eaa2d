import csv
import json
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pytest

from lightning_uwdet import predict
from lightning_uwdet.core.images import read_image, write_image
from lightning_uwdet.prediction.outputs import Outputs
from tests.models import write_colour_model
from tests.videos import BLUE, GREEN, RED, WATER, cut_short, scene, served, steady, write_video

EDGES = ("x1", "y1", "x2", "y2")


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def viame_rows(path):
    return [row for row in csv.reader(path.read_text().splitlines()) if not row[0].startswith("#")]


def swimmer(time):
    return [10 + round(20 * time), 40, 26 + round(20 * time), 56]


def swimming(time):
    return scene((RED, swimmer(time))) if time < 3 else scene()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "dive.mp4"
    return write_video(path, swimming, steady(4), rotation=90, container_options={"movflags": "+faststart"})


@pytest.fixture
def run(cli, model, tmp_path):
    return lambda source, *flags: cli(
        "predict", "--model", model, "--source", source, "--output", tmp_path / "out", *flags
    )


def test_every_format_holds_a_videos_true_boxes_and_times(run, video, tmp_path):
    record = run(video, "--start", "0:01", "--duration=2.4", "--rate=5", "--yolo", "--viame", "--json").json
    out, times = tmp_path / "out", steady(2, 5, 1)
    boxes = np.array([swimmer(time) for time in times])
    assert (record["frames"], record["detections"]) == (12, 10)
    assert record["videos"]["dive"]["analysed_seconds"] == pytest.approx(2.4)

    rows = rows_of(out / "detections.csv")
    assert [(row["image"], row["class"], int(row["frame"])) for row in rows] == [
        ("dive", "red", n) for n in range(5, 15)
    ]
    assert [float(row["time"]) for row in rows] == pytest.approx(times)
    assert np.abs([[float(row[edge]) for edge in EDGES] for row in rows] - boxes).max() <= 1
    assert [row["detections"] for row in rows_of(out / "frames.csv")] == ["1"] * 10 + ["0"] * 2

    coco = json.loads((out / "detections.json").read_text())[0]
    assert (coco["image_id"], coco["bbox"]) == ("dive/000005", pytest.approx([30, 40, 16, 16], abs=1))
    assert "# metadata,fps: 5\n" in (out / "videos/dive.viame.csv").read_text()
    viame = viame_rows(out / "videos/dive.viame.csv")
    assert viame[1] == ["1", "00:00:01.200000", "6", "34", "40", "50", "56", "0.9", "-1", "red", "0.9"]
    label = np.loadtxt(out / "labels/dive/frame-000005.txt")
    assert label == pytest.approx([0, 38 / 128, 48 / 96, 16 / 128, 16 / 96], abs=0.01)
    assert (out / "labels/dive/frame-000016.txt").read_text() == ""

    with av.open(out / "videos/dive.mp4") as drawn:
        frames = list(drawn.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(steady(2.4, 5))
    outline = frames[0].to_ndarray(format="rgb24")[55, 34:42]
    assert outline[:, 1].min() > 120  # yellow, where the fish is red


def test_bad_files_in_a_mixed_folder_are_never_zeros(run, video, tmp_path):
    (source := tmp_path / "survey").mkdir()
    write_image(source / "=still.png", scene((GREEN, (20, 20, 40, 40))))
    write_image(source / "=still.jpg", scene())
    for name in ("broken.jpg", "broken.mp4"):
        (source / name).write_text("nothing")
    cut_short(shutil.copy(video, source / "cut.mp4"), 2)
    shutil.copy(video, source / "whole.mp4")
    outcome, out = run(source, "--yolo", "--viame"), tmp_path / "out"
    assert outcome.status == 1
    assert all(name in outcome.stderr for name in ("broken.jpg", "broken.mp4", "cut.mp4", "3 files"))

    assert [row["detections"] for row in rows_of(out / "images.csv")] == ["0", "1", ""]
    broken, cut, whole = rows_of(out / "videos.csv")
    assert (broken["detections"], broken["missing_seconds"]) == ("", "")
    assert float(cut["missing_seconds"]) == pytest.approx(2.1, abs=0.11)
    assert float(cut["analysed_seconds"]) + float(cut["missing_seconds"]) == pytest.approx(4)
    assert (whole["detections"], whole["missing_seconds"], whole["error"]) == ("30", "0.0", "")
    assert [(row["video"], row["end"]) for row in rows_of(out / "gaps.csv")] == [("broken", ""), ("cut", "4.0")]
    assert viame_rows(out / "viame.csv")[0][:3] == ["0", "'=still.png", "1"]
    assert {path.name for path in out.glob("labels/*.txt")} == {"=still.jpg.txt", "=still.png.txt"}
    assert {path.name for path in out.glob("videos/*.mp4")} == {"cut.mp4", "whole.mp4"}


def test_a_duration_longer_than_the_video_is_no_failure_but_a_start_after_it_is(model, video, tmp_path):
    result = predict(model, video, tmp_path / "a", start=3.5, duration=60, draw=False)
    assert (result.failed, result.found, result.videos["dive"].missing_seconds) == ({}, {}, pytest.approx(59.5))
    assert not (tmp_path / "a/videos").exists()
    assert "ends at 00:00:04" in predict(model, video, tmp_path / "b", start=90).failed["dive"]


def test_a_time_in_a_config_file_is_not_misread(run, video, tmp_path):
    (config := tmp_path / "flags.yaml").write_text("start: 0:02\nduration: 1:30\ndraw: false\n")
    assert run(video, "--config", config, "--json").json["videos"]["dive"]["gaps"][0]["end"] == 92


def test_images_keep_their_columns_and_import_nothing_slow(model, tmp_path):
    write_image(tmp_path / "a.png", scene((BLUE, (60, 40, 80, 60))))
    script = (
        "import sys; from lightning_uwdet.cli import main; main(sys.argv[1:]);"
        "assert not {'av', 'scipy', 'matplotlib', 'jinja2', 'torch'} & set(sys.modules)"
    )
    command = ["predict", "--model", model, "--source", "a.png", "--output", "out"]
    subprocess.run([sys.executable, "-c", script, *command], cwd=tmp_path, check=True)
    lines = (tmp_path / "out/detections.csv").read_text().splitlines()
    assert lines == ["image,class,class_id,score,x1,y1,x2,y2", "a.png,blue,2,0.9,60.0,40.0,80.0,60.0"]
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"detections.csv", "detections.json", "images.csv", "pictures"}
    drawn = read_image(tmp_path / "out/pictures/a.png")[50, 59:62]
    assert drawn.tolist() == [list(WATER), [255, 159, 28], list(BLUE)]


def test_tiles_find_what_is_too_small_for_the_whole_picture(model, tmp_path):
    boxes = [(x, y, x + 8, y + 8) for x in range(21, 1000, 103) for y in (20, 124)]
    write_image(tmp_path / "reef.png", scene(*((RED, box) for box in boxes), size=(1024, 200)))
    (tmp_path / "broken.png").touch()
    result = predict(model, tmp_path, tmp_path / "runs/predict-1", tile=128)
    assert sorted(map(tuple, result.found["reef.png"].xyxy.tolist())) == boxes
    assert list(result.failed) == ["broken.png"]
    assert len(predict(model, tmp_path, tmp_path / "runs/predict-2").found["reef.png"]) < len(boxes) / 2


@pytest.fixture
def ctrl_c(monkeypatch):
    """Press Ctrl-C while the first frame's results are written."""
    rows, presses = Outputs._rows, [signal.SIGINT]
    monkeypatch.setattr(
        Outputs, "_rows", lambda *given: (presses and signal.raise_signal(presses.pop())) or rows(*given)
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def assert_outputs_agree(out, name):
    with av.open(out / f"videos/{name}.mp4") as drawn:
        assert len(list(drawn.decode(video=0))) == len(rows_of(out / "frames.csv")) > 0
    assert len(json.loads((out / "detections.json").read_text())) == len(rows_of(out / "detections.csv")) > 0


@pytest.mark.parametrize("ending", ["duration", "ctrl_c"])
def test_a_stream_ends_with_whole_outputs_and_no_password(run, tmp_path, request, ending):
    content = write_video(tmp_path / "a.ts", lambda _: swimming(0), steady(9)).read_bytes()
    flags = ["--duration=8.3"] if ending == "duration" else request.getfixturevalue("ctrl_c") or []
    with served(content, stay_open=ending == "ctrl_c") as url:
        outcome = run(url, "--json", "--viame", *flags)
    assert outcome.json["videos"]["stream"]["gaps"] == []
    assert_outputs_agree(tmp_path / "out", "stream")
    written = b"".join(path.read_bytes() for path in tmp_path.glob("out/**/*.*"))
    assert b"127.0.0.1" in written
    assert b"hunter2" not in written + (outcome.stdout + outcome.stderr).encode()


def test_ctrl_c_leaves_a_file_marked_as_unfinished(run, tmp_path, ctrl_c):
    assert run(write_video(tmp_path / "a.mp4", swimming, steady(9))).status == 130
    assert_outputs_agree(tmp_path / "out", "a")
    assert [(row["end"], row["cause"]) for row in rows_of(tmp_path / "out/gaps.csv")] == [("", "stopped by Ctrl-C")]


def test_without_pyav_a_folders_images_are_still_analysed(run, video, tmp_path, monkeypatch):
    (source := tmp_path / "survey").mkdir()
    write_image(source / "a.png", scene())
    shutil.copy(video, source)
    monkeypatch.setitem(sys.modules, "av", None)
    outcome = run(source, "--json")
    assert (outcome.json["images"], outcome.json["videos"]) == (1, {})
    assert "[video]" in outcome.stderr
