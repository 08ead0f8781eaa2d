"""Training the runs, each in a process of its own."""

import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.memory import default_cache_bytes
from lightning_uwdet.core.parallel import usable_cores
from lightning_uwdet.study.folder import LOG, latest_file, seed_folder
from lightning_uwdet.study.processes import Tethered
from lightning_uwdet.study.variants import DataDigests, Variant

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


@dataclass(frozen=True, eq=False)
class Job:
    """One run. `folder` is its variant's, and is named for `digest`."""

    variant: Variant
    digest: str
    folder: Path
    seed: int

    @property
    def label(self) -> str:
        """How messages name the run."""
        return run_label(self.variant.name, self.seed)

    def latest(self, name: str) -> Path | None:
        """Return the newest file of this name that the run has written."""
        return latest_file(seed_folder(self.folder, self.seed), name)


def run_label(variant: str, seed: int) -> str:
    """Return how messages name a run."""
    return f"{variant}, seed {seed}"


def device_slots(gpus: int, chosen: Sequence[int] | None, runs_per_device: int) -> list[str | None]:
    """Return an entry for each run that may go at once: a value for `CUDA_VISIBLE_DEVICES`, or None without a GPU."""
    if chosen is not None and not (chosen and set(chosen) <= set(range(gpus))):
        raise UwdetError(f"gpus {list(chosen)} cannot be used: the runs can see {gpus}, counted from 0.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(gpus)]
    devices: list[str | None] = [names[index] for index in chosen or range(gpus)]
    return (devices or [None]) * runs_per_device


def run_jobs(jobs: Sequence[Job], slots: Sequence[str | None]) -> dict[str, str]:
    """Train every job, one in each slot at a time. Return the cause of each failure, by the job's label."""
    waiting, free = deque(jobs), deque(slots)
    at_once = min(len(slots), len(jobs))
    running: dict[Job, tuple[Tethered, str | None, float]] = {}
    failures: dict[str, str] = {}
    cache_gb = default_cache_bytes() / 2**30
    try:
        while waiting or running:
            datasets: DataDigests = {}
            while waiting and free:
                job, slot = waiting.popleft(), free.popleft()
                _check_unchanged(job, datasets)
                running[job] = _start(job, slot, at_once, cache_gb), slot, time.monotonic()
            time.sleep(_POLL_SECONDS)
            for job in [job for job, (child, _, _) in running.items() if child.process.poll() is not None]:
                child, slot, started = running.pop(job)
                child.end()
                free.append(slot)
                progress = f"[{len(jobs) - len(waiting) - len(running)}/{len(jobs)}] {job.label}"
                if job.latest("results.json"):
                    logger.info("%s: finished in %.0f s", progress, time.monotonic() - started)
                else:
                    failures[job.label] = child.failure() or "it ended without results"
                    logger.warning("%s: failed: %s (see %s)", progress, failures[job.label], child.log)
    finally:
        for child, _, _ in running.values():
            child.end()
    return failures


def _check_unchanged(job: Job, datasets: DataDigests) -> None:
    """Keep a run out of a folder that is named for inputs which it would no longer get."""
    package = logging.getLogger("lightning_uwdet")
    level = package.level
    package.setLevel(logging.ERROR)  # the dataset's flaws were reported when the study began
    try:
        digest = job.variant.digest(datasets)
    finally:
        package.setLevel(level)
    if digest != job.digest:
        raise UwdetError(
            f"the data, weights or code of {job.variant.name!r} changed while the study was running. "
            "Start it again: the runs that the change does not touch are kept."
        )


def _start(job: Job, slot: str | None, at_once: int, cache_gb: float) -> Tethered:
    folder = seed_folder(job.folder, job.seed)
    folder.mkdir(exist_ok=True)
    flags = {
        "config": job.folder / "config.yaml",
        "seed_everything": job.seed,
        "trainer.default_root_dir": folder,
        "trainer.enable_progress_bar": "false",
    }
    if checkpoint := job.latest("last.ckpt"):
        flags["ckpt_path"] = checkpoint
    environment = {} if slot is None else {"CUDA_VISIBLE_DEVICES": slot}
    if at_once > 1:  # left alone, each run would size itself for the whole machine
        share = max(usable_cores() // at_once, 1)
        environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(share))
        shares = {"workers": 0 if slot is None else min(share, 8), "cache_gb": round(cache_gb / at_once, 2)}
        flags |= {f"data.{key}": value for key, value in shares.items() if job.variant.config["data"][key] is None}
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    arguments += [f"--import={module}" for module in job.variant.imports]
    logger.info("%s: %s%s", job.label, "resuming" if checkpoint else "starting", f" on GPU {slot}" if slot else "")
    return Tethered("lightning_uwdet", ["fit", *arguments], folder / LOG, environment)
