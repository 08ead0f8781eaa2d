"""Real `fit` commands that are killed, or that run out of disk."""

import csv
import multiprocessing
import os
import random
import resource
import signal
import time

import pytest
import torch

from lightning_uwdet.cli import main
from lightning_uwdet.nn.model_files import read_checkpoint

KILLS, EPOCHS = 20, 12


@pytest.fixture
def flags(scenes, trained_run):
    return [
        *(
            f"--model.weights={trained_run / 'best.ckpt'}",
            "--model.blocks.context=c2icare",
            "--model.block_dropout=0.2",
        ),
        *(f"--data.path={scenes}", "--data.image_size=64", "--data.workers=0", "--trainer.accelerator=cpu"),
        *("--trainer.callbacks+=lightning_uwdet.ProgressiveFreezing", "--trainer.enable_progress_bar=false"),
        *(f"--trainer.max_epochs={EPOCHS}", "--validations=4"),
    ]


def start_fit(root, flags):
    """Start or resume a run as its user would, in a fork of a process that has imported torch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lightning_uwdet.cli.training", "torch._dynamo"])
    checkpoints = sorted(root.glob("fit-*/last.ckpt"), key=lambda path: int(path.parent.name[4:]))
    arguments = [f"--ckpt_path={checkpoints[-1]}"] if checkpoints else [*flags, f"--trainer.default_root_dir={root}"]
    folder = root / f"fit-{len(list(root.glob('fit-*'))) + 1}"
    (process := context.Process(target=main, args=(["fit", *arguments],))).start()
    return process, folder


def history(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def test_twenty_kills_at_random_moments_change_nothing(flags, tmp_path):
    process, unbroken = start_fit(tmp_path / "unbroken", flags)
    process.join()
    epoch_seconds = float(history(unbroken)[-1]["elapsed_s"]) / EPOCHS

    chance, phases_hit = random.Random(0), set()
    for kill in range(KILLS):
        process, folder = start_fit(tmp_path / "killed", flags)
        # Spread the kills over the run, however fast this machine is.
        while process.is_alive() and _epochs_saved(folder) < kill * EPOCHS // KILLS:
            time.sleep(0.01)
        process.join(chance.uniform(0, epoch_seconds))
        process.kill()
        process.join()
        assert process.exitcode in (-signal.SIGKILL, 0)
        if process.exitcode and _epochs_saved(folder) > 0:
            phases_hit.add(history(folder)[-1]["phase"])
    process, resumed = start_fit(tmp_path / "killed", flags)
    process.join()

    assert process.exitcode == 0 and phases_hit == {"1", "2", "3"}
    for name in ("last.ckpt", "best.ckpt"):
        expected, actual = (read_checkpoint(folder / name)["state_dict"] for folder in (unbroken, resumed))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert [row | {"elapsed_s": 0} for row in history(resumed)] == [row | {"elapsed_s": 0} for row in history(unbroken)]


def _epochs_saved(folder):
    if not (folder / "config.yaml").exists():
        return -1
    return len(history(folder)) if (folder / "metrics.csv").exists() else 0


def test_a_full_disk_keeps_the_earlier_checkpoint_and_says_how_to_resume(cli, flags, tmp_path, monkeypatch):
    limits, replace = resource.getrlimit(resource.RLIMIT_FSIZE), os.replace

    def fill_the_disk(source, target):
        replace(source, target)
        if str(target).endswith("last.ckpt"):  # the system now refuses writes past a megabyte, as a full disk does
            resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))

    monkeypatch.setattr(os, "replace", fill_the_disk)
    try:
        outcome = cli("fit", *flags, f"--trainer.default_root_dir={tmp_path / 'my runs'}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    last = tmp_path / "my runs/fit-1/last.ckpt"
    assert outcome.status == 1
    assert outcome.stderr.endswith(f"'{last}'. To resume: uwdet fit --ckpt_path '{last}'\n")
    assert read_checkpoint(last)["epoch"] == 0
    assert not list(last.parent.glob(".*"))
