"""The real command, with real streams and a real broker."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise

import av
import numpy as np
import onnx
import pytest

from lightning_uwdet import decode_payload
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.runtime.export_metadata import to_metadata
from tests.monitoring.brokers import wait_for
from tests.monitoring.cameras import RtspCamera, UdpCamera, cage_pictures, write_clip
from tests.monitoring.farms import assert_no_time_is_left_out, cage, causes, max_n, seconds

TRUTH = {"red": 2, "green": 1, "blue": 0}
RESOLUTION = 0.5  # seconds: a shorter hole between two frames is no gap


def patched(code):
    """The command, after some code of the test's."""
    return "-c", f"{code}\nfrom lightning_uwdet.cli import main\nmain()"


def is_whole(record):
    return record["coverage"] == 1


def observed_seconds(records, camera, start, end):
    """How much of a stretch of time the records do not show as a gap."""
    gaps = [gap for record in records for gap in record["cameras"][camera]["gaps"]]
    return end - start - sum(max(min(seconds(gap["end"]), end) - max(seconds(gap["start"]), start), 0) for gap in gaps)


def test_nothing_is_lost_through_kills_a_cut_stream_and_a_broker_outage(farm, broker, clip):
    shore, chance, dead = broker.start().subscribe(), random.Random(8), []
    with RtspCamera(clip) as wired, UdpCamera(clip) as multicast:
        farm.configure(cages=[cage("a", top=wired.url, bottom=multicast.url)], broker=broker.config, window_seconds=0.5)
        farm.start().wait_for_record(is_whole)
        for kill in range(20):
            if kill in (3, 12):
                broker.stop()
            if kill in (8, 15):
                broker.start()
            if kill == 6:
                farm.wait_for_record(is_whole, after=len(farm.records))
                wired.cut()
                multicast.cut()
                cut_at = time.time()
                farm.wait_for_record(lambda record: seconds(record["start"]) > cut_at + 1)  # noqa: B023
                cut = cut_at, time.time()
                wired.restore()
                multicast.restore()
                farm.wait_for_record(is_whole, after=len(farm.records))
            time.sleep(chance.uniform(0, 1.6 if kill % 4 else 0.5))
            farm.kill()
            killed_at, starts = time.time(), farm.log.count("Monitoring.")
            dead.append((killed_at, time.time() + 0.05))
            farm.start()
            if kill % 4 != 3:  # the others are killed while they start
                farm.wait_until(lambda: farm.log.count("Monitoring.") > starts)  # noqa: B023
        farm.wait_for_record(is_whole, after=len(farm.records))
        totals = farm.stop()
    records = farm.records
    wait_for(lambda: len(set(shore.numbers)) == len(records))

    assert (totals["records"], totals["unsent"]) == (len(records), 0)
    assert list({record["id"]: record for record in shore.records}.values()) == records
    assert [record["number"] for record in records] == list(range(1, len(records) + 1))
    assert_no_time_is_left_out(records)
    for camera in (0, 1):
        assert [observed_seconds(records, camera, *down) for down in dead] == pytest.approx([0] * 20, abs=1e-3)
        assert observed_seconds(records, camera, *cut) < RESOLUTION
    assert sum(record["state"] == "service_down" for record in records) >= 15
    for record in records:
        assert max_n(record) == (TRUTH if record["coverage"] else None)


def with_fifteen_classes(model, path):
    """The colour model, with red as the last of 15 classes and green as the eighth."""
    network = onnx.load(model)
    network.graph.node[-1].output[0] = "colours"
    network.graph.node.append(onnx.helper.make_node("MatMul", ["colours", "spread"], ["scores"]))
    network.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(15, dtype="f")[[14, 7, 0]], "spread"))
    network.graph.output[1].type.tensor_type.shape.dim[2].dim_value = 15
    card = ModelCard("colours", tuple(f"species {index}" for index in range(15)), 128)
    onnx.helper.set_model_props(network, to_metadata(card, needs_nms=True))
    onnx.save(network, path)
    return str(path)


def test_in_an_outage_alerts_and_counts_go_by_modem_and_then_the_backlog_follows(farm, broker, model, clip):
    shore, air = broker.start().subscribe(), farm.folder / "air"
    broker.stop()
    air.touch()
    with UdpCamera(clip) as camera:
        farm.configure(
            model=with_fifteen_classes(model, farm.folder / "fifteen.onnx"),
            cages=[cage("a", top=camera.url)],
            broker=broker.config,
            rules=[{"count": "species 14", "max": 1}],
            fallback={
                "command": ["sh", "-c", 'echo "$1" >> "$0"', str(air)],
                "interval_seconds": 0.1,
                "after_seconds": 0,
            },
        )
        farm.start().wait_until(lambda: sum(len(line) == 2 * 51 for line in air.read_text().split()) >= 3)
        broker.start()
        farm.wait_until(lambda: shore.records)
        farm.stop()
    wait_for(lambda: len(shore.records) == len(farm.records))
    assert shore.records == farm.records

    payloads = [decode_payload(line, farm.output / "legends") for line in air.read_text().split()]
    alert, *summaries = [payload for payload in payloads if payload["type"] == "alert" or payload["counts"]]
    assert (alert["kind"], alert["subject"], alert["value"], alert["limit"]) == ("count", "species 14", 2, 1)
    for summary in filter(lambda payload: payload["type"] == "summary", summaries):
        record = farm.records[summary["number"] - 1]
        assert list(max_n(summary).values()) == list(max_n(record).values()) == [0] * 7 + [1] + [0] * 6 + [2]
        for name, count in record["counts"].items():
            assert summary["counts"][name]["mean_count"] == pytest.approx(count["mean_count"], abs=0.005)


def test_turns_faults_and_sensors_are_told_apart(farm, broker, clip, tmp_path):
    frozen_clip = write_clip(tmp_path / "frozen.ts", cage_pictures(frozen=True))
    probe = broker.start().subscribe().client
    probe.publish("buoy/heat", "35", retain=True)
    with RtspCamera(clip) as good, RtspCamera(frozen_clip) as frozen, RtspCamera(clip) as dead:
        dead.cut()
        farm.configure(
            cages=[cage("a", top=good.url, dead=dead.url), cage("b", top=frozen.url)],
            max_streams=2,
            turn_seconds=2,
            frozen_seconds=0.5,
            silent_seconds=1.5,
            status_seconds=1,
            sensor_broker=broker.config,
            sensors=[{"name": "oxygen", "topic": "buoy/water", "cage": "b"}, {"name": "heat", "topic": "buoy/heat"}],
            rules=[{"reading": "oxygen", "min": 6}, {"reading": "heat", "max": 20}, {"count": "blue", "min": 1}],
        )

        def raised():
            probe.publish("buoy/water", json.dumps({"oxygen": 4.5}))
            return {(one["cage"], alert["kind"], alert["subject"]) for one in farm.records for alert in one["alerts"]}

        expected = {("a", "camera", "dead"), ("a", "count", "blue"), ("b", "camera", "top"), ("b", "reading", "oxygen")}
        farm.start().wait_until(lambda: raised() >= expected)
        farm.wait_for_record(lambda record: record["cage"] == "a" and record["cameras"][0]["coverage"] == 1)
        farm.wait_for_record(lambda record: causes(record) == {"frozen"})
        farm.wait_for_record(
            lambda record: record["state"] == "off_turn" and record["readings"].get("oxygen", {}).get("value")
        )
        farm.wait_until(lambda: "status: 2 cameras, 1 unreachable, coverage 50.0%" in farm.log)
        farm.stop()
        assert raised() - {("a", "camera", "top")} == expected  # a busy machine may be slow to connect
    assert_no_time_is_left_out(records := farm.records)
    for first, second in zip(records[::2], records[1::2], strict=True):
        assert {first["state"], second["state"]} == {"watched", "off_turn"}
        assert (first["state"] == "watched") == (seconds(first["start"]) // 2 % 2 == 0)
        assert (list(first["readings"]), first["readings"]["heat"]["status"]) == (["heat"], "missing")
        assert second["counts"] is None
    assert all((causes(record) == {"off_turn"}) == (record["state"] == "off_turn") for record in records)
    assert any(causes(record, 1) == {"unreachable"} for record in records[::2])


def test_cameras_get_their_passwords_and_nothing_else_does(farm, clip):
    login = "admin", "hunter2@/#?: %"
    farm.environment["CAMERA"] = login[1]
    with (
        RtspCamera(clip, login) as digest,
        RtspCamera(clip, login, "Basic") as basic,
        RtspCamera(clip, login, "Basic") as allowed,
    ):
        cameras = [
            {"name": "in the address", "source": digest.url.replace("//", "//admin:hunter2@/#?: %@")},
            {"name": "from the environment", "source": digest.url.replace("//", "//admin@"), "password_env": "CAMERA"},
            {"name": "allowed", "source": allowed.url.replace("//", "//admin@"), "password_env": "CAMERA"},
            {"name": "wrong", "source": digest.url.replace("//", "//admin:hunter2@")},
            {"name": "basic", "source": basic.url.replace("//", "//admin@"), "password_env": "CAMERA"},
        ]
        cameras[2]["allow_clear_password"] = True
        farm.configure(
            cages=[{"name": "a", "cameras": cameras}], rate=4, recording={"raw": True, "boxes": True, "keep_free_gb": 0}
        )
        farm.start().wait_for_record(lambda record: [one["coverage"] for one in record["cameras"]] == [1, 1, 1, 0, 0])
        digest.cut()
        farm.wait_until(lambda: "in the address: " in farm.log)
        farm.stop()
    assert "401 Unauthorized" in farm.log
    assert "camera a/basic: it asks for its password unencrypted" in farm.log
    assert not any("Authorization" in request for request in basic.requests)
    for path in [farm.folder / "log", *filter(os.path.isfile, farm.output.rglob("*"))]:
        assert b"hunter2" not in os.fsencode(path) + path.read_bytes()

    def last_picture(kind):
        with av.open(next(farm.output.glob(f"video/2*_a_allowed_{kind}_*"))) as container:
            return list(container.decode(video=0))[-1].to_ndarray(format="rgb24")

    yellow = [((last_picture(kind) > [180, 150, 0]) == [1, 1, 0]).all(axis=2).sum() for kind in ("raw", "boxes")]
    assert yellow[0] == 0 < yellow[1]  # the first class is drawn in yellow


def test_a_clock_that_steps_loses_and_repeats_no_record(farm, clip):
    step = farm.folder / "step"
    step.mkdir()
    clock = patched(
        f"import os, time; now = time.time; time.time = lambda: now() + sum(map(int, os.listdir('{step}')))"
    )
    with UdpCamera(clip) as camera:
        farm.configure(cages=[cage("a", top=camera.url)], window_seconds=0.5).start(clock).wait_for_record(is_whole)
        for change in ("86400", "-86403"):
            (step / change).touch()
            stepped = farm.wait_for_record(lambda record: record["state"] == "clock_step", after=len(farm.records))
            farm.wait_for_record(is_whole, after=stepped["number"])
        farm.stop()
        (step / "-3600").touch()
        farm.start(clock).wait_for_record(is_whole, after=len(farm.records))
        farm.stop()
    records = farm.records
    assert len({record["id"] for record in records}) == len(records) == records[-1]["number"]
    forward, back, restart = (record for record in records if record["state"] != "watched")
    assert seconds(forward["end"]) - seconds(forward["start"]) == pytest.approx(86400, abs=0.02)
    assert (causes(forward), forward["counts"]) == ({"clock_step"}, None)
    assert back["clock_step_seconds"] == pytest.approx(-86403, abs=0.02)
    assert (restart["state"], restart["clock_step_seconds"] < -2000) == ("service_down", True)
    assert [later for earlier, later in pairwise(records) if earlier["end"] != later["start"]] == [back, restart]


def test_a_file_plays_once_without_torch_and_a_second_monitor_is_turned_away(farm, cli, tmp_path):
    video = write_clip(tmp_path / "cage.mp4", cage_pictures(50), x264="keyint=20:bframes=3")
    farm.configure(cages=[cage("a", top=video)]).start(patched("import sys; sys.modules['torch'] = None"))
    farm.wait_until(lambda: "Monitoring." in farm.log)
    assert "another monitor is using" in cli("monitor", "--config", farm.config, "--duration", 0.1).stderr
    assert max_n(farm.wait_for_record(lambda record: record["coverage"])) == TRUTH
    assert farm.wait_for_record(lambda record: causes(record) == {"ended"} and not record["coverage"])["counts"] is None
    asked_at = time.time()
    totals = farm.stop()
    assert seconds(farm.records[-1]["end"]) >= asked_at - 0.01
    assert (
        cli("records", "--source", farm.output, "--output", tmp_path / "tables", "--json").json["records"]
        == totals["records"]
    )


def test_time_in_which_the_monitor_stood_still_is_not_blamed_on_the_camera(farm, clip):
    with RtspCamera(clip) as camera:
        farm.configure(cages=[cage("a", top=camera.url)]).start().wait_for_record(is_whole)
        farm.process.send_signal(signal.SIGSTOP)
        stopped_at = time.time()
        time.sleep(2.5)
        farm.process.send_signal(signal.SIGCONT)
        record = farm.wait_for_record(lambda record: seconds(record["start"]) > stopped_at + 0.1)
    assert (causes(record), record["counts"]) == ({"overloaded"}, None)


def test_a_disk_that_takes_no_more_stops_the_monitor_and_harms_no_record(farm, clip):
    with UdpCamera(clip) as camera:
        farm.configure(cages=[cage("a", top=camera.url)], window_seconds=0.5).start().wait_for_record(is_whole)
        before = farm.records
        resource.prlimit(farm.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        farm.process.communicate()
        assert farm.process.returncode == 1
        assert "records.sqlite: the disk is full or failing" in farm.log
        assert "Traceback" not in farm.log
        farm.start().wait_for_record(lambda record: record["state"] == "service_down")
    assert farm.records[: len(before)] == before
    assert_no_time_is_left_out(farm.records)


def test_on_a_full_disk_video_gives_way_and_then_the_last_window_is_stored(request, tmp_path):
    disk = os.environ.get("UWDET_SMALL_DISK")
    if disk is None:  # run this test again, where it alone sees a file system of 8 MB
        mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', tmp_path]
        if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
            pytest.skip("needs permission to mount a small file system in a namespace of its own")
        again = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"{__file__}::{request.node.name}"]
        result = subprocess.run(
            [*mount, *again], env=os.environ | {"UWDET_SMALL_DISK": str(tmp_path)}, capture_output=True
        )
        assert result.returncode == 0, result.stdout.decode()
        return
    farm = request.getfixturevalue("farm")
    farm.output = type(tmp_path)(disk)
    video = write_clip(
        tmp_path / "noise.ts", np.random.default_rng(0).integers(0, 255, (20, 96, 128, 3), np.uint8), crf="1"
    )
    recording = {"raw": True, "keep_free_gb": 0, "segment_seconds": 0.4}
    farm.configure(output=disk, cages=[cage("a", top=video)], window_seconds=0.5, recording=recording)
    farm.start().wait_until(lambda: "has ended" in farm.log and farm.records)

    def fill_disk():
        with (farm.output / "filler").open("ab", buffering=0) as filler:
            filler.write(bytes(shutil.disk_usage(disk).free))
        return len(farm.records)

    segments = len(list(farm.output.glob("video/*")))
    farm.wait_for_record(bool, after=fill_disk())
    assert len(list(farm.output.glob("video/*"))) < segments
    for segment in farm.output.glob("video/*"):
        segment.unlink()
    fill_disk()
    filled_at = time.time()
    farm.process.communicate()
    assert (farm.process.returncode, "the disk is full" in farm.log) == (1, True)
    assert seconds(farm.records[-1]["end"]) > filled_at
    assert_no_time_is_left_out(records := farm.records)
    fill_disk()
    assert "the disk is full" in request.getfixturevalue("cli")("monitor", "--config", farm.config).stderr
    assert farm.records == records
