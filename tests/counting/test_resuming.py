import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from lightning_uwdet import UwdetError, count, review
from lightning_uwdet.counting.store import locked
from tests.counting.surveys import files_of, write_still
from tests.videos import GREEN, RED

# The process kills itself when the second deployment's pictures are in place and its record is not.
KILLED_COUNT = """
import os, signal, sys
from pathlib import Path
from lightning_uwdet import count
rename = Path.rename
Path.rename = lambda path, to: os.kill(os.getpid(), signal.SIGKILL) if to.match("records/b") else rename(path, to)
count(*sys.argv[1:])
"""


@pytest.fixture
def trip(tmp_path):
    write_still(tmp_path / "trip/a.mp4", RED, RED)
    write_still(tmp_path / "trip/b.mp4", GREEN)
    return tmp_path / "trip"


def test_a_killed_count_resumes_and_keeps_a_review_begun_meanwhile(model, trip, tmp_path):
    output = tmp_path / "counts"
    killed = subprocess.run([sys.executable, "-c", KILLED_COUNT, model, trip, output], check=False)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(UwdetError, match="'b' is not finished"):
        review(output)
    next((output / "review/a/red").iterdir()).unlink()
    boxes = (output / "records/a/boxes.bin").stat()
    assert count(model, trip, output).resumed == ("a",)
    assert (output / "records/a/boxes.bin").stat().st_mtime_ns == boxes.st_mtime_ns
    unbroken = count(model, trip, tmp_path / "unbroken").output
    assert files_of(output / "deployments") == files_of(unbroken / "deployments")
    assert (output / "summary.csv").read_bytes() == (unbroken / "summary.csv").read_bytes()
    assert [row["max_n"] for row in review(output).summary] == [1, 0, 0, 0, 1, 0]


def test_a_changed_video_or_start_is_counted_again_and_its_review_is_kept_aside(model, trip, tmp_path):
    output, table = tmp_path / "counts", tmp_path / "starts.csv"
    count(model, trip, output)
    (output / "review/a/red").rename(output / "review/a/snapper")
    reviewed, before = files_of(output / "review/a"), (trip / "a.mp4").stat()
    write_still(trip / "a.mp4", RED)
    os.utime(trip / "a.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    again = count(model, trip, output)
    assert (again.resumed, again.summary[0]["max_n"]) == (("b",), 1)
    assert files_of(output / "superseded/a-1/review") == reviewed
    table.write_text("deployment,start\na,0\nb,1\n")
    assert count(model, trip, output, deployments=table).resumed == ("a",)


def test_copied_videos_a_new_deployment_and_a_new_line_repeat_nothing(model, trip, tmp_path):
    (trip / "c.mp4").touch()
    assert list(count(model, trip, tmp_path / "counts").failed) == ["c"]
    moved = shutil.copytree(trip, tmp_path / "other disk", copy_function=shutil.copyfile)
    write_still(moved / "c.mp4", RED)
    again = count(model, moved, tmp_path / "counts", lines={"gate": (0.5, 0, 0.5, 1)})
    assert (again.resumed, again.failed, again.summary[0]["crossings_gate_left"]) == (("a", "b"), {}, 0)
    assert not (tmp_path / "counts/superseded").exists()


def test_what_would_mix_or_lose_results_is_refused(model, with_card, trip, tmp_path):
    output = count(model, trip, tmp_path / "counts").output
    before = files_of(output)
    with pytest.raises(UwdetError, match="another model"):
        count(with_card(tmp_path / "colours.onnx", arch="retrained"), trip, output)
    with pytest.raises(UwdetError, match=r"rate 5\.0, not 2\.0"):
        count(model, trip, output, rate=2)
    with pytest.raises(UwdetError, match="'b', whose video is not in this source"):
        count(model, trip / "a.mp4", output)
    with pytest.raises(UwdetError, match="already holds something"):
        count(model, trip, trip)
    with locked(output), pytest.raises(UwdetError, match="another count or review is running"):
        count(model, trip, output)
    assert files_of(output) == before
    (output / "count.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UwdetError, match="format version 2"):
        review(output)


def test_a_disk_that_drops_out_costs_no_finished_deployment(model, trip, tmp_path):
    output = count(model, trip, tmp_path / "counts").output
    (trip / "b.mp4").rename(tmp_path / "b.mp4")
    (trip / "b.mp4").symlink_to(tmp_path / "unplugged/b.mp4")
    with pytest.raises(UwdetError, match="was counted, and now cannot be read"):
        count(model, trip, output)
    (tmp_path / "b.mp4").replace(trip / "b.mp4")
    assert count(model, trip, output).resumed == ("a", "b")
