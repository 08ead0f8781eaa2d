import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lightning_uwdet.monitoring.schedule import Schedule
from lightning_uwdet.monitoring.settings import Cage, Camera
from tests.monitoring.cameras import RtspCamera
from tests.monitoring.farms import cage, stored_records

EXAMPLE = Path(__file__).parents[2] / "configs/monitor.yaml"
SECRET = "hunter2"


@pytest.fixture(scope="module")
def address(clip):
    """Of a camera that this test owns, in case a mistake is not caught."""
    with RtspCamera(clip) as camera:
        yield {"host": "127.0.0.1", "port": camera.port}


MISTAKES = {
    "cages: []": "the number of cages must be between 1 and 255",
    "cages: [{name: 010, cameras: []}]": "cages[0].name: Expected `str`, got `int`. Put it in quotes",
    "cages: [{name: a, cameras: [{name: b, sorce: URL}]}]": "no setting named 'sorce'. Closest match: 'source'",
    "cages: [{name: a, cameras: [URL]}]": "cages[0].cameras[0]: Expected `object`",
    "cages: [{name: a, cameras: [{name: b, source: URL}, {name: b, source: URL}]}]": "a name of their own",
    "cages: URL": "cages",
    "cages: [URL": "not valid YAML",
    "CAMERA source: 'rtsp:/u:hunter2@HOST:PORT'": "neither a file nor an address",
    "CAMERA source: 'rtps://u:hunter2@HOST:PORT'": "Closest match: 'rt",
    "CAMERA source: 'rtsp://u:hunter2'": "no valid host and port",
    "CAMERA source: 'rtsp://HOST:PORT/user=u&password=hunter2'": "would travel unencrypted",
    "CAMERA source: 'rtsp://u@HOST:PORT/', password_env: hunter2": "is not set",
    "CAMERA source: 'rtsp://HOST:PORT/', password_env: PATH": "needs a user",
    "CAMERA source: nowhere.mp4": "'nowhere.mp4' does not exist",
    "CAMERA source: CONFIG": "is not a readable video",
    "broker: mqtt://u:hunter2@HOST:PORT": "broker",
    "broker: {host: 'u:hunter2@HOST', port: PORT}": "a name or an address alone",
    "broker: {host: HOST, port: PORT, password: hunter2}": "Closest match: 'password_env'",
    "broker: {host: HOST, port: PORT, tls: false, username: u, password_env: PATH}": "would travel unencrypted",
    "broker: {host: HOST, port: PORT, ca_file: CONFIG}": "holds no certificate",
    "topic: farm/#": "without the wildcards",
    "turn_seconds: 2.5": "whole number of windows",
    "max_streams: 0": "max_streams is 0",
    "rate: 1": "window_seconds, at this rate, must be between 2",
    "rules: [{count: rde, max: 1}]": "Closest match: 'red'",
    "rules: [{count: red}]": "needs a min, a max or both",
    "rules: [{count: red, max: .nan}]": "needs a min, a max or both",
    "rules: [{count: red, max: 1, cage: b}]": "no cage named 'b'",
    "rules: [{reading: oxygen, min: 1}]": "no sensor to read",
    "sensors: [{name: oxygen, topic: o}]": "sensors need a broker",
    "fallback: {command: [echo hello]}": "There is no shell",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_before_anything_runs_and_shows_no_password(cli, farm, clip, address, mistake):
    text = f"cages: [{{name: a, cameras: [{{name: b,{mistake[6:]}}}]}}]" if mistake.startswith("CAMERA") else mistake
    words = {
        "URL": "'rtsp://u:hunter2@HOST:PORT/'",
        "HOST": address["host"],
        "PORT": address["port"],
        "CONFIG": EXAMPLE,
    }
    for word, value in words.items():
        text = text.replace(word, str(value))
    (farm.folder / "more.yaml").write_text(text)
    farm.configure(cages=[cage("a", top=clip)], duration=0.1)
    outcome = cli("monitor", "--config", farm.config, "--config", farm.folder / "more.yaml")
    assert (outcome.status, stored_records(farm.output)) == (1, [])
    assert MISTAKES[mistake] in outcome.stderr
    assert SECRET not in outcome.stderr


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (f"rtsp://u:a @/#{SECRET} {'long ' * 30}@cam/live?channel=1", "rtsp://u:***@cam/live?channel=1"),
        (f"u:{SECRET}@cam", "u:***@cam"),
        (f"http://cam:80/video?pwd={SECRET}&size=2", "http://cam:80/video?pwd=***&size=2"),
    ],
)
def test_the_printed_config_hides_passwords_and_keeps_the_rest(cli, farm, source, shown):
    farm.configure(cages=[cage("010", no=source)], broker={"password": SECRET}, fallback={"command": ["{payload}"]})
    printed = cli("monitor", "--config", farm.config, "--print_config").stdout
    assert SECRET not in printed
    settings = yaml.safe_load(printed)
    assert (settings["cages"], settings["fallback"]) == ([cage("010", no=shown)], {"command": ["{payload}"]})


def test_the_example_passes_every_check_up_to_its_passwords(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("BROKER_PASSWORD", raising=False)
    outcome = cli("monitor", "--config", EXAMPLE, "--model", tmp_path / "absent.xml", "--output", tmp_path)
    assert "password_env names for broker broker.example is not set" in outcome.stderr


def test_cages_share_turns_as_far_as_the_streams_allow():
    cages = [
        Cage(name, [Camera(str(n), "") for n in range(size)]) for name, size in zip("abcd", (2, 1, 3, 1), strict=True)
    ]
    schedule = Schedule(cages, 3, 60, 120)
    assert ["".join(sorted(schedule.cages_at(60_000 * minute))) for minute in range(7)] == [*["ab"] * 2, *"ccdd", "ab"]


def test_help_needs_no_extras_and_a_run_names_the_missing_one(farm, clip):
    script = "import sys; sys.modules.update(av=None, paho=None); from lightning_uwdet.cli import main; main()"
    farm.configure(cages=[cage("a", top=clip)])
    results = [
        subprocess.run([sys.executable, "-c", script, "monitor", *flags], capture_output=True, text=True)
        for flags in (["--help"], ["--config", farm.config])
    ]
    assert "--window_seconds" in results[0].stdout
    assert 'pip install ".[monitor]"' in results[1].stderr
