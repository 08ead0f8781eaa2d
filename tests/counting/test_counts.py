import json
import subprocess
import sys

import numpy as np
import pytest

from lightning_uwdet import count
from lightning_uwdet.core.images import read_image
from tests.counting.surveys import GATE, column, is_red, rows, write_reef, write_still
from tests.videos import BLUE, GREEN, RED, WATER, cut_short, damage, scene, steady, write_video

FAST_START = {"container_options": {"movflags": "+faststart"}}
UNEVEN = [*steady(1, 20), *steady(2, 5, 1), *steady(3, 10, 3)]


@pytest.mark.parametrize(
    ("options", "rate", "frames_with_red"),
    [({}, 5, 25 + 20), ({"rotation": 90}, "null", 50 + 40), ({"times": UNEVEN}, 5, 25 + 20), ({}, 1, 5 + 4)],
    ids=["plain", "turned, every frame", "variable rate", "one frame a second"],
)
def test_counts_and_times_are_the_true_ones(cli, model, tmp_path, options, rate, frames_with_red):
    video, output = write_reef(tmp_path / "reef.mp4", **options), tmp_path / "counts"
    flags = (f"--rate={rate}", "--lines", GATE, "--window=2", "--json")
    red, green, blue = cli("count", "--model", model, "--source", video, "--output", output, *flags).json["summary"]
    assert [(row["max_n"], row["tracks"]) for row in (red, green, blue)] == [(2, 2), (1, 1), (0, 0)]
    assert (red["max_n_time"], red["first_arrival"], blue["first_arrival"]) == (2, 0, None)
    assert [row["mean_count"] for row in (red, green, blue)] == pytest.approx([frames_with_red / red["frames"], 1, 0])
    assert (red["status"], red["missing_seconds"]) == ("complete", 0)
    assert red["analysed_seconds"] == pytest.approx(6, abs=0.06)
    assert column(output / "summary.csv", "max_n") == ["2", "1", "0"]
    assert column(output / "windows.csv", "max_n", **{"class": "red"}) == ["1", "2", "2"]
    crossings = [(row["direction"], float(row["time"])) for row in rows(output / "crossings.csv")]
    assert crossings == [("right", pytest.approx(time, abs=0.07)) for time in (3, 5)][: 1 if rate == 1 else 2]
    assert [red["crossings_gate_right"], red["crossings_gate_left"], red["crossings_weir_up"]] == [len(crossings), 0, 0]
    assert is_red(output / red["evidence"], 20, 85)
    assert not is_red(output / red["evidence"], 26, 85)
    assert blue["evidence"] is None


def test_viame_mot_and_the_inventory_agree_with_the_scene(model, tmp_path):
    output = count(model, write_reef(tmp_path / "reef.mp4"), tmp_path / "counts", start=1, duration="0:02").output
    lines = (output / "deployments/reef/viame.csv").read_text().splitlines()
    viame = np.array([line.split(",") for line in lines if not line.startswith("#")])
    mot = np.loadtxt(output / "deployments/reef/mot.txt", delimiter=",")
    assert lines[1] == "# metadata,fps: 5"
    late = rows(output / "tracks.csv")[-1]
    assert list(late.values())[1:7] == ["3", "red", "red", "2.0", "2.8", "5"]
    assert viame[viame[:, 0] == "3"][0].tolist() == "3,00:00:02.000000,10,8,80,24,90,0.9,-1,red,0.9".split(",")  # noqa: SIM905
    assert mot[mot[:, 1] == 3][0].tolist() == [11, 3, 9, 81, 16, 10, 0.9, -1, -1, -1]
    assert len(mot) == len(viame) == 10 + 10 + 5
    assert (output / "review/reef/red" / late["picture"]).is_file()
    assert column(output / "summary.csv", "seconds_to_arrival") == ["0.0", "0.0", ""]


def test_a_crossing_is_not_made_up_across_missing_video(model, tmp_path):
    def picture(time):
        return scene((RED, (50, 40, 62, 50) if time < 5 else (66, 40, 78, 50)))

    video = write_video(tmp_path / "hole.mp4", picture, [*steady(1), *steady(1, start=9)])
    red = count(model, video, tmp_path / "counts", lines={"gate": (0.5, 0, 0.5, 1)}).summary[0]
    assert (red["tracks"], red["crossings_gate_right"], red["mean_count"]) == (2, None, 1)
    assert red["missing_seconds"] == pytest.approx(8, abs=0.11)


def test_missing_video_is_never_a_zero(cli, model, tmp_path):
    videos, output = tmp_path / "trip", tmp_path / "counts"
    cut_short(write_reef(videos / "cut.mp4", **FAST_START), 3)
    write_still(videos / "empty water.mp4", seconds=6)
    (videos / "broken.mp4").write_bytes(b"not a video")
    (tmp_path / "starts.csv").write_text("deployment,start\ncut,0\nbroken,0\nempty water,0\nflooded,0\n")
    (tmp_path / "taxa.csv").write_text("class,family,genus,species\nred,Sparidae,Pagrus,auratus\ngreen,,,\nblue,,,\n")
    tables = ("--deployments", tmp_path / "starts.csv", "--taxa", tmp_path / "taxa.csv")
    outcome = cli("count", "--model", model, "--source", videos, "--output", output, "--window=2", *tables, "--json")
    assert outcome.status == 1 and "missing from 3 of 4" in outcome.stderr
    assert set(json.loads(outcome.stdout)["failed"]) == {"broken", "cut", "flooded"}

    def figures(table, name, *columns, **wanted):
        return [[row[key] for key in columns] for row in rows(output / table, deployment=name, **wanted)]

    assert figures("summary.csv", "empty water", "max_n", "mean_count", "status") == [["0", "0.0", "complete"]] * 3
    for name in ("broken", "flooded"):
        assert figures("summary.csv", name, "max_n", "mean_count", "tracks", "status") == [["", "", "", "failed"]] * 3
        assert figures("windows.csv", name, "max_n", "mean_count", "missing_seconds") == [["", "", ""]] * 3
        assert not (output / "deployments" / name / "mot.txt").exists()
    assert figures("summary.csv", "cut", "max_n", "status") == [["2", "partial"], ["1", "partial"], ["", "partial"]]
    analysed, missing = map(float, figures("summary.csv", "cut", "analysed_seconds", "missing_seconds")[0])
    assert (missing, analysed + missing) == (pytest.approx(3, abs=0.31), pytest.approx(6))
    assert figures("windows.csv", "cut", "max_n", "status", **{"class": "blue"}) == [
        ["0", "complete"],
        ["", "partial"],
        ["", "failed"],
    ]
    assert sum(map(float, column(output / "windows.csv", "missing_seconds", deployment="cut"))) == pytest.approx(
        3 * missing
    )
    assert "url(#missing)" in (output / "deployments/cut/timeline.svg").read_text()
    archive = output / "global_archive"
    assert [list(row.values()) for row in rows(archive / "trip_count.csv")] == [
        ["trip", "empty water", "Sparidae", "Pagrus", "auratus", "0"]
    ]
    assert column(archive / "trip_metadata.csv", "opcode", successful_count="No") == ["broken", "cut", "flooded"]
    assert [path.name for path in output.rglob("*ount.csv*")] == ["trip_count.csv"]


def test_a_little_missing_video_can_be_accepted(model, tmp_path):
    video = write_reef(tmp_path / "reef.mp4")
    damage(video, 1, 2)
    assert count(model, video, tmp_path / "counts").failed
    blue = count(model, video, tmp_path / "counts", max_missing=2).summary[2]
    assert (blue["max_n"], blue["status"]) == (0, "complete") and 0.9 < blue["missing_seconds"] < 1.5


@pytest.mark.parametrize("settings", [{"start": "1:00"}, {"duration": 0.1}])
def test_too_little_video_is_a_failure(model, tmp_path, settings):
    counts = count(model, write_still(tmp_path / "a.mp4", RED), tmp_path / "counts", **settings)
    assert [(row["max_n"], row["status"]) for row in counts.summary] == [(None, "failed")] * 3


def test_chapters_make_one_deployment_with_its_own_start(model, tmp_path):
    write_still(tmp_path / "trip/GX010007.MP4", WATER, WATER, BLUE)
    write_still(tmp_path / "trip/GX020007.MP4", RED, RED)
    write_still(tmp_path / "trip/other.mp4", BLUE)
    (tmp_path / "starts.csv").write_text("deployment,start,duration\nGX010007,0:01,2\nother,1.5,\n")
    red, _, blue, *other = count(
        model, tmp_path / "trip", tmp_path / "counts", deployments=tmp_path / "starts.csv"
    ).summary
    assert (red["max_n"], red["first_arrival"], red["seconds_to_arrival"], blue["mean_count"]) == (2, 2, 1, 0.5)
    assert (red["analysed_seconds"], other[0]["analysed_seconds"]) == (2, 0.5)
    assert is_red(tmp_path / "counts" / red["evidence"], 62, 46)


def test_a_taxon_of_two_classes_has_the_most_in_one_frame_not_the_sum_of_maxima(model, tmp_path):
    def picture(time):
        early = [(RED, (8, 8, 20, 18)), (RED, (100, 8, 112, 18))]
        return scene(*(early if time < 1 else [early[0], (GREEN, (8, 70, 20, 80)), (GREEN, (100, 70, 112, 80))]))

    (tmp_path / "taxa.csv").write_text(
        "class,family,genus,species\nred,Labridae,Coris,\ngreen,Labridae,Coris,\nblue,,,"
    )
    video = write_video(tmp_path / "a.mp4", picture, steady(2))
    output = count(model, video, tmp_path / "counts", taxa=tmp_path / "taxa.csv", campaign="2027-01_Reef").output
    assert [list(row.values()) for row in rows(output / "global_archive/2027-01_Reef_count.csv")] == [
        ["2027-01_Reef", "a", "Labridae", "Coris", "spp", "3"]
    ]


def test_the_calibrated_threshold_decides_what_counts(with_card, tmp_path):
    strict, video = with_card(tmp_path / "strict.onnx", count_threshold=0.95), write_still(tmp_path / "a.mp4", RED)
    assert count(strict, video, tmp_path / "card").summary[0]["max_n"] == 0
    assert "its calibrated threshold of 0.95" in (tmp_path / "card/report.html").read_text()
    assert count(strict, video, tmp_path / "given", score_threshold=0.5).summary[0]["max_n"] == 1


def test_many_deployments_are_a_row_each_that_leads_to_their_page(model, tmp_path):
    write_still(tmp_path / "trip/<b>#1.mp4", RED)
    for number in range(4):
        (tmp_path / f"trip/broken{number}.mp4").touch()
    output = count(model, tmp_path / "trip", tmp_path / "counts").output
    page = (output / "report.html").read_text()
    assert '<a href="deployments/_b_%231/report.html">&lt;b&gt;#1</a>' in page and "<b>" not in page
    assert (output / "deployments/_b_#1/report.html").is_file()
    assert (page.count("<img"), page.count(">failed<")) == (1, 4)
    assert read_image(output / "deployments/_b_#1/evidence/red.jpg").shape == (96, 128, 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lines", "{gate: [320, 0, 320, 360]}"], "fractions of the frame"),
        (["--rate=0"], "rate must be more than 0"),
        (["--window=0"], "window must be at least 1"),
        (["--start=soon"], "start must be a time"),
        (["--campaign=reef"], "--taxa"),
        (["--score_threshold=25"], "between 0.01 and 1"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(cli, model, tmp_path, flags, message):
    (tmp_path / "a.mp4").touch()
    outcome = cli("count", "--model", model, "--source", tmp_path / "a.mp4", "--output", tmp_path / "counts", *flags)
    assert outcome.status == 1 and message in outcome.stderr
    assert not (tmp_path / "counts").exists()


def test_the_verbs_import_nothing_heavy_until_they_run():
    heavy = "{'av', 'jinja2', 'matplotlib', 'scipy', 'torch'}"
    code = f"import sys, lightning_uwdet.cli.review; sys.exit(', '.join({heavy} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
