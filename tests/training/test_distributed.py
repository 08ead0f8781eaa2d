"""DDP with two CPU processes, through the real command."""

import json
import os
import shutil
import socket
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

UWDET = [sys.executable, "-m", "lightning_uwdet"]
COMMON = ["--json", "--trainer.accelerator=cpu", "--data.workers=0", "--trainer.enable_progress_bar=false"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture
def launch(tmp_path):
    shutil.copy(Path(__file__).with_name("rank_probe.py"), tmp_path)

    def run(*commands):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(words, cwd=tmp_path, env=os.environ | LOOPBACK, **pipes) for words in commands]
        try:
            outputs = [process.communicate(timeout=600) for process in processes]
        finally:
            for process in processes:
                process.terminate()
        assert not any(process.returncode for process in processes), [errors for _, errors in outputs]
        return json.loads("".join(printed for printed, _ in outputs))  # one object in all, from the first rank

    return run


def test_two_nodes_keep_equal_weights_through_every_phase_and_write_once(launch, trained_run, scenes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    flags = [
        *COMMON,
        *("--trainer.num_nodes=2", "--trainer.devices=1", "--trainer.strategy=ddp", "--trainer.max_epochs=3"),
        *(f"--model.weights={trained_run / 'best.ckpt'}", "--model.blocks.context=c2icare", f"--data.path={scenes}"),
        *("--data.batch_size=4", "--trainer.callbacks+=lightning_uwdet.ProgressiveFreezing"),
        "--trainer.callbacks+=rank_probe.RankProbe",
    ]
    result = launch(*([*torchrun, f"--node-rank={node}", *UWDET[1:], "fit", *flags] for node in range(2)))

    first, second = ((tmp_path / f"rank{rank}.jsonl").read_text().splitlines() for rank in range(2))
    assert first == second
    epochs = [json.loads(line) for line in first]
    assert [(epoch["phase"], epoch["ranks"]) for epoch in epochs] == [(1, 2), (2, 2), (3, 2)]
    moved = [{part for part in ("backbone", "neck", "head") if old[part] != new[part]} for old, new in pairwise(epochs)]
    assert moved == [{"neck", "head"}, {"backbone", "neck", "head"}]
    assert [folder.name for folder in (tmp_path / "runs").iterdir()] == ["fit-1"]
    assert len((tmp_path / "runs/fit-1/metrics.csv").read_text().splitlines()) == 1 + 3
    assert result["images"] == 7


@pytest.mark.parametrize("callbacks", [[], ["--trainer.callbacks+=rank_probe.BlindSecondRank"]])
def test_map_equals_that_of_one_process(launch, cli, learnt_run, callbacks, tmp_path, monkeypatch):
    flags = ["validate", *COMMON, f"--ckpt_path={learnt_run / 'best.ckpt'}", "--data.batch_size=1", *callbacks]
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    alone = cli(*flags).json
    shared = launch([*UWDET, *flags, "--trainer.devices=2"])
    assert alone["images"] % 2 == 1 and alone["map"] > 0.3
    assert [shared[key] for key in ("images", "map", "map50")] == [alone[key] for key in ("images", "map", "map50")]
    assert len(list((tmp_path / "runs").iterdir())) == 2
