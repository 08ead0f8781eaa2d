import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml

from lightning_uwdet.nn.model_files import read_model

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def flags(scenes, tmp_path):
    return [
        *(f"--data.path={scenes}", "--data.image_size=64", "--data.batch_size=8", "--data.workers=0"),
        *("--model.pretrained=false", "--trainer.accelerator=cpu", f"--trainer.default_root_dir={tmp_path}", "--json"),
    ]


def history(run):
    with (Path(run) / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_run_folder_has_all_its_files(trained_run):
    files = {"best.ckpt", "last.ckpt", "config.yaml", "metrics.csv", "results.json"}
    assert {path.name for path in trained_run.iterdir()} == files | {"curves.png", "batch.jpg", "predictions.jpg"}
    assert [row["epoch"] for row in history(trained_run)] == ["1", "2"]
    assert all(all(row.values()) for row in history(trained_run))
    assert torch.load(trained_run / "last.ckpt", weights_only=True)["global_step"] == 4
    assert str(trained_run.parent).encode() not in (trained_run / "best.ckpt").read_bytes()


def test_a_few_images_can_be_learnt_and_then_found(cli, learnt_run, tmp_path):
    result = json.loads((learnt_run / "results.json").read_text())
    assert result["map50"] > 0.9
    assert result["leaked"] == 5
    assert [bool(row["val/map"]) for row in history(result["run"])] == [False] * 19 + [True]
    source = learnt_run.parent / "few/same/images"
    found = cli("predict", "--model", result["checkpoint"], "--source", source, "--output", tmp_path / "out", "--json")
    assert found.json["detections"] >= 0.8 * result["boxes"]


@pytest.mark.parametrize("name", ["quickstart", "default", "yolo_short_run"])
def test_a_shipped_config_runs(cli, flags, name):
    result = cli("fit", "--config", CONFIGS / f"{name}.yaml", *flags, "--trainer.max_epochs=1").json
    assert [entry["name"] for entry in result["per_class"]] == ["fish", "starfish", "bottle"]


def test_the_default_config_is_what_no_config_gives(cli):
    spelled_out = cli("fit", "--config", CONFIGS / "default.yaml", "--print_config")
    plain, given = (yaml.safe_load(outcome.stdout) for outcome in (cli("fit", "--print_config"), spelled_out))
    assert given["model"]["optimization"] == plain["model"]["optimization"]
    assert given["data"] == plain["data"]


def test_stacked_configs_merge_and_any_logger_works(cli, flags, tmp_path):
    logger = {"class_path": "pytorch_lightning.loggers.CSVLogger", "init_args": {"save_dir": str(tmp_path / "log")}}
    (tmp_path / "a.yaml").write_text(
        yaml.safe_dump({"model": {"blocks": {"p3_post": "se"}}, "trainer": {"logger": logger}})
    )
    (tmp_path / "b.yaml").write_text(
        "model: {blocks: {context: cbam(reduction=8)}, optimization: {learning_rate: 1e-3}}"
    )
    (tmp_path / "c.yaml").write_text("# nothing but a comment")
    configs = ["--config", tmp_path / "c.yaml", "--config", tmp_path / "a.yaml", "--config", tmp_path / "b.yaml"]
    result = cli("fit", *configs, *flags, "--trainer.max_epochs=1").json
    assert read_model(result["checkpoint"]).card.blocks == {"context": "cbam(reduction=8)", "p3_post": "se"}
    assert "val/map50" in next((tmp_path / "log").rglob("metrics.csv")).read_text()


def test_validate_and_test_need_only_the_checkpoint(cli, trained_run, tmp_path):
    common = ["--ckpt_path", trained_run / "best.ckpt", "--trainer.default_root_dir", tmp_path, "--json"]
    fitted = json.loads((trained_run / "results.json").read_text())
    assert cli("validate", *common, "--trainer.accelerator=cpu").json["per_class"] == fitted["per_class"]
    assert cli("test", *common).json["images"] == 4


def test_a_resume_takes_a_new_folder_and_a_flag_wins_or_is_refused(cli, trained_run, tmp_path):
    resume = ["fit", "--ckpt_path", trained_run / "last.ckpt", "--trainer.default_root_dir", tmp_path, "--json"]
    rows = history(cli(*resume, "--trainer.max_epochs=3", "--model.optimization.learning_rate=1e-7").json["run"])
    assert rows[:2] == history(trained_run)
    assert 0 < float(rows[2]["learning_rate"]) <= 1e-7
    assert history(cli(*resume).json["run"]) == history(trained_run)
    for flag in ("--model.blocks.context=cbam", "--model.optimization.optimizer=sgd"):
        assert "cannot be changed" in cli(*resume, flag).stderr
    assert "Resume from last.ckpt" in cli("fit", "--ckpt_path", trained_run / "best.ckpt").stderr


def test_a_run_folder_cannot_choose_what_a_resume_imports(cli, trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    settings = yaml.safe_load((run / "config.yaml").read_text())
    settings["trainer"]["callbacks"] = [{"class_path": "this.Poem"}]
    (run / "config.yaml").write_text(yaml.safe_dump(settings))
    assert "add --import this" in cli("fit", "--ckpt_path", run / "last.ckpt").stderr
    assert "this" not in sys.modules


def test_a_new_patience_wins_on_a_resume(cli, flags):
    def stopping(patience):
        arguments = {"monitor": "val/map", "mode": "max", "min_delta": 1, "patience": patience}
        return "--trainer.callbacks=" + json.dumps([{"class_path": "EarlyStopping", "init_args": arguments}])

    first = cli("fit", *flags, stopping(50), "--trainer.max_epochs=1").json["run"]
    second = cli("fit", "--ckpt_path", f"{first}/last.ckpt", stopping(1), "--trainer.max_epochs=5", "--json").json
    assert len(history(second["run"])) == 2


def test_a_time_limit_ends_with_a_validation(cli, flags):
    rows = history(cli("fit", *flags, "--trainer.max_time=00:00:00:02", "--validations=1").json["run"])
    assert rows[-1]["val/map"]


def test_sigterm_is_a_failure_that_says_how_to_resume(flags, tmp_path):
    command = [sys.executable, "-m", "lightning_uwdet", "fit", *flags, "--trainer.enable_progress_bar=false"]
    with subprocess.Popen([*command, "--trainer.max_epochs=500"], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "fit-1/last.ckpt").exists():
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert f"--ckpt_path {tmp_path / 'fit-1/last.ckpt'}" in process.communicate()[1]
    assert process.returncode == 143


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("--model.blocks.context=cbma", "Closest match: 'cbam'"),
        ("--model.blocks.contxt=cbam", "Closest match: 'model.blocks.context'"),
        ("--model.arch=yolo11", "Closest match: 'yolo11"),
        ("--data.batchsize=4", "Closest match: 'data.batch_size'"),
        ("--trainer.max_epoch=4", "Closest match: 'trainer.max_epochs'"),
        ("--data.image_size=500", "Closest match: 512"),
        ("--data.path={scenes}l", "Closest match: '{scenes}'"),
        ("--config={configs}/defualt.yaml", "Closest match: '{configs}/default.yaml'"),
        ("--config={scratch}/typo.yaml", "Closest match: 'data.augmentation.mosaic'"),
        ("--model.weights={scratch}/typo.pt", "does not exist"),
        ("--model.optimization.optimizer=adam", "adamw"),
        ("--data.augmentation.mosaic=50", "between 0 and 1"),
        ("--trainer.max_time=15min", "DD:HH:MM:SS"),
        ("--trainer.accelerator=gpuu", "gpuu"),
        ("--batch_size=4", "Closest match: 'data.batch_size'"),
        ("--trainer.default_root_dir={scenes.parent}/train/images/runs", "inside the dataset"),
    ],
)
def test_a_mistake_gets_one_message_and_no_folder(cli, flags, scenes, tmp_path, mistake, named):
    (tmp_path / "typo.yaml").write_text("data: {augmentation: {mosiac: 0.5}}")
    places = {"scenes": scenes, "configs": CONFIGS, "scratch": tmp_path}
    outcome = cli("fit", *flags, "--trainer.max_epochs=1", mistake.format(**places))
    assert (outcome.status, outcome.stdout, outcome.stderr.count("error: ")) == (1, "", 1)
    assert named.format(**places) in outcome.stderr
    assert not list(tmp_path.glob("fit-*"))


def test_a_config_reads_alike_however_it_was_saved(cli, flags, tmp_path):
    text = "# Plongée\nmodel: {optimization: {learning_rate: 2e-3}}\ndata: {class_map: {NAME: 鯛}}\n"
    name = yaml.safe_load(Path(flags[0].partition("=")[2]).read_text())["names"][0]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "mine.yaml").write_text(text.replace("NAME", name), encoding=encoding, newline="\r\n")
        config = cli("fit", "--check", "--config", tmp_path / "mine.yaml", *flags).json["config"]
        assert (config["data"]["class_map"], config["model"]["optimization"]["learning_rate"]) == ({name: "鯛"}, 0.002)
