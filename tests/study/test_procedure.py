import csv
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from lightning_uwdet.study import procedure, runner, variants
from lightning_uwdet.study.folder import claim_folder
from lightning_uwdet.study.processes import Tethered

STUDY = """
seeds: [0, 1]
variants:
  none: {model.blocks.context: identity}
  =CBAM <b>: {model.blocks.context: cbam}
"""


@pytest.fixture
def pretend(cli, scenes, tmp_path, monkeypatch):
    """Run `study` with stand-ins for all that needs torch. `started` lists the runs of the latest call."""
    shutil.copytree(scenes.parent, tmp_path / "data")
    (tmp_path / "study.yaml").write_text(STUDY)
    (tmp_path / "start.pt").write_text("weights")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)

    def resolved(block, flags):
        given = dict(flag.split("=", 1) for flag in flags)
        return {
            "seed_everything": 0,
            "model": {"blocks": {"context": block}, "weights": "start.pt", "pretrained": True},
            "data": {"path": given["--data.path"], "skip_faulty": False, "workers": None, "cache_gb": None},
            "trainer": {"max_epochs": given.get("--trainer.max_epochs")},
        }

    def check(_task, request, _log):
        configs = map(resolved, ("identity", "cbam"), request["variants"])
        return {"variants": [{"config": config, "imports": [], "sources": []} for config in configs], "gpus": 2}

    def measure(_task, request, _log):
        cost = {"parameters": 10**6, "parameters_fused": 10**6, "gflops": 1.0, "latency_ms": 2.0}
        return {"machine": "a test", "costs": dict.fromkeys(request["models"], cost)}

    def start(_module, arguments, log, environment):
        run.started.append(log.parent)
        return Tethered("pretend_fit", arguments, log, environment)

    def run(*flags, data="data", output="out"):
        run.started = []
        return cli("study", "--config", "study.yaml", "--data.path", data, f"--output={output}", "--json", *flags)

    monkeypatch.setattr(variants, "ask_worker", check)
    monkeypatch.setattr(procedure, "ask_worker", measure)
    monkeypatch.setattr(runner, "Tethered", start)
    monkeypatch.setattr(psutil, "cpu_percent", lambda interval: 0)
    return run


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(procedure, "write_study_report", lambda *_: None)


def test_a_failed_run_is_survived_and_then_retried_alone(pretend, cli, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("PRETEND_FAILURE", "cbam 0")
        outcome = pretend()
    assert outcome.status == 1
    assert json.loads(outcome.stdout)["unfinished"] == {"=CBAM <b>, seed 0": "the loss is not finite"}
    assert "the loss is not finite" in (tmp_path / "out/report.html").read_text()
    assert {path.read_text() for path in tmp_path.glob("out/**/gpu.txt")} == {"0", "1"}

    result = pretend().json
    assert [folder.name for folder in pretend.started] == ["seed-0"]
    cbam = result["variants"]["=CBAM <b>"]
    assert cbam["verdict"] == "better than the baseline over 2 seeds"
    assert (cbam["overfitting"], cbam["summaries"]["unseen_map"]["mean"]) == (0.5, 0.1)
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    with (tmp_path / "out/tables/classes.csv").open() as file:
        assert [row[0] for row in csv.reader(file)] == ["class", "<b>x</b>", "'=1+1", "a_b%"]


@pytest.mark.usefixtures("no_report")
def test_a_run_is_reused_only_if_settings_weights_and_data_are_the_same(pretend, tmp_path):
    def trained(*flags, **options):
        assert pretend("--seeds=[0]", *flags, **options).status == 0
        return len(pretend.started)

    assert (trained(), trained()) == (2, 0)
    assert (trained("--trainer.max_epochs=7"), trained()) == (2, 0)
    (tmp_path / "start.pt").write_text("other weights")
    assert trained() == 2
    (tmp_path / "data/train/labels/train0.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert trained() == 2

    (tmp_path / "study.yaml").write_text(STUDY.replace("none", "renamed"))
    shutil.move(tmp_path / "data", tmp_path / "moved")
    shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns("*.ckpt"))
    assert trained(data="moved", output="copy") == 0


@pytest.mark.usefixtures("no_report")
def test_the_folder_alone_gives_the_results_again_unless_its_format_is_newer(pretend, cli, tmp_path):
    expected = pretend("--seeds=[0]").json["variants"]
    shutil.rmtree(tmp_path / "data")
    assert cli("study", "--output=out", "--json").json["variants"] == expected
    (tmp_path / "out/study.json").write_text('{"format_version": 2}')
    assert "format version 2" in cli("study", "--output=out").stderr


def test_a_change_during_the_study_stops_it(pretend, monkeypatch, tmp_path):
    start = runner.Tethered

    def start_and_change(*arguments):
        (tmp_path / "start.pt").write_text("changed")
        return start(*arguments)

    monkeypatch.setattr(runner, "Tethered", start_and_change)
    assert "changed while the study was running" in pretend().stderr
    assert len(pretend.started) == 1


@pytest.mark.usefixtures("no_report")
def test_a_folder_whose_check_failed_can_be_used_again(pretend, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/log.txt").touch()
    assert pretend("--seeds=[0]").status == 0


def test_a_folder_in_other_use_is_refused(pretend, tmp_path):
    with claim_folder(tmp_path / "out"):
        assert "another study is running" in pretend().stderr
    assert "already holds something" in pretend(output="data").stderr


def test_a_real_study_is_killed_and_resumed(cli, scenes, tmp_path):
    (tmp_path / "study.yaml").write_text("seeds: [3]\nvariants: {CBAM: {model.blocks.context: cbam}}")
    flags = [f"--config={tmp_path / 'study.yaml'}", f"--output={tmp_path / 'out'}", f"--data.path={scenes}"]
    flags += ["--model.arch=yolo11n", "--data.image_size=64", "--trainer.max_epochs=6", "--trainer.accelerator=cpu"]
    study = psutil.Popen([sys.executable, "-m", "lightning_uwdet", "study", *flags], stderr=subprocess.PIPE)
    try:
        while not list(tmp_path.glob("out/**/last.ckpt")):
            assert study.poll() is None, study.stderr.read()
            time.sleep(0.02)
        runs = study.children(recursive=True)
    finally:
        study.kill()
    study.communicate()
    survivors = psutil.wait_procs(runs, timeout=5)[1]
    assert runs and all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)
    assert not list(tmp_path.glob("out/**/results.json"))

    outcome = cli("study", *flags, "--json")
    variant = outcome.json["variants"]["CBAM"]
    run = tmp_path / "out" / variant["runs"][0]["folder"]
    assert "resuming" in outcome.stderr and run.name == "fit-2"
    with (run / "metrics.csv").open() as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == list("123456")
    assert 2e6 < variant["parameters_fused"] < variant["parameters"] and variant["latency_ms"] > 0
