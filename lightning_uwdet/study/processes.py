"""Processes that cannot outlive the study, however it ends."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from lightning_uwdet.core.errors import UwdetError


class Tethered:
    """A running module.

    Args:
        module: As for `python -m`.
        arguments: Its command line.
        log: Its output is appended to this file.
        environment: Variables to set for it.
    """

    def __init__(self, module: str, arguments: Sequence[str], log: Path, environment: Mapping[str, str]) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", f"{__package__}.tether", module, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONIOENCODING": "utf-8", **environment},
            )

    def end(self) -> None:
        """Stop the process if it is still running, and wait until it has gone."""
        if self.process.poll() is None:
            kill_family(self.process.pid)
        self.process.communicate()

    def failure(self) -> str | None:
        """Return why a process that has ended failed, if it did."""
        status = self.process.returncode
        if status < 0:
            return f"killed by signal {-status}" + (", perhaps for lack of memory" if status == -9 else "")
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines() or [f"status {status}"]
        return lines[-1].removeprefix("error: ") if status else None


def kill_family(pid: int) -> None:
    """Kill a process and all that it has started, such as data loaders."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for member in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                member.kill()


def ask_worker(task: str, request: Any, log: Path) -> Any:
    """Have `cli.study_worker` carry out a task that needs torch, with one import for all the variants."""
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch) / "exchange.json"
        exchange.write_text(json.dumps(request))
        worker = Tethered("lightning_uwdet.cli.study_worker", [task, str(exchange)], log, {})
        try:
            worker.process.wait()
        finally:
            worker.end()
        if cause := worker.failure():
            raise UwdetError(f"could not {task} the variants: {cause} (see {log})")
        return json.loads(exchange.read_text())
