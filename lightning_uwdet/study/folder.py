"""A study's folder: its record, and what its runs have written.

study.json                       which folder belongs to which variant, and the measured costs
runs/NAME-DIGEST/config.yaml     a variant's settings
runs/NAME-DIGEST/seed-S/fit-N/   a run; each resume adds the next N
"""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from lightning_uwdet.analysis.comparison import METRICS, UNSEEN_METRICS, History, RunResult
from lightning_uwdet.analysis.ranking import Cost
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.outputs import output_folder, replace_atomically

FORMAT_VERSION = 1
LOG = "log.txt"
_RECORD, _LOCK = "study.json", ".study.lock"


class Timing(msgspec.Struct):
    """Costs that were measured together.

    Attributes:
        machine: The processor or GPU, in words.
        host: A digest that tells the machine from others.
        was_idle: Whether other work left the processor free.
        costs: By the variant's folder.
    """

    machine: str
    host: str
    was_idle: bool
    costs: dict[str, Cost]


class Record(msgspec.Struct):
    """All that is needed to report on the runs, with no config, data or torch. Paths are relative to the study.

    Attributes:
        baseline: A variant's name.
        seeds: Those of the latest start.
        folders: By the variant's name.
        shares_data: Whether all the variants have the same dataset.
        timing: None until the training has ended.
        format_version: The version of this layout and of the folder's.
    """

    baseline: str
    seeds: tuple[int, ...]
    folders: dict[str, str]
    shares_data: bool
    timing: Timing | None = None
    format_version: int = FORMAT_VERSION


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Create a study's folder or reopen it, and keep any other study out of it meanwhile."""
    names = {entry.name for entry in folder.glob("*")}
    failed_its_check = names and names <= {LOG, _LOCK}
    if _RECORD not in names and not failed_its_check:
        output_folder(folder, "study")
    try:
        held = FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout:
        raise UwdetError(
            f"another study is running in {str(folder)!r}. Wait for it, or name another --output."
        ) from None
    with held:
        yield


def read_record(folder: Path) -> Record | None:
    """Return the folder's record, if it has one."""
    path = folder / _RECORD
    if not path.exists():
        return None
    try:
        version = msgspec.json.decode(path.read_bytes(), type=dict).get("format_version")
        if version != FORMAT_VERSION:
            raise UwdetError(f"{path} has format version {version}, and this release reads version {FORMAT_VERSION}.")
        return msgspec.json.decode(path.read_bytes(), type=Record)
    except msgspec.DecodeError as error:
        raise UwdetError(f"{path} is damaged: {error}.") from error


def write_record(folder: Path, record: Record) -> None:
    """Replace the folder's record."""
    with replace_atomically(folder / _RECORD) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record)))


def variant_folder(folder: Path, slug: str, digest: str) -> str:
    """Return where the variant with this digest keeps its runs. A renamed variant keeps its folder."""
    earlier = sorted(folder.glob(f"runs/*-{digest}"))
    return f"runs/{earlier[0].name if earlier else f'{slug}-{digest}'}"


def seed_folder(variant: Path, seed: int) -> Path:
    """Return the folder of one seed's attempts."""
    return variant / f"seed-{seed}"


def latest_file(seed: Path, name: str) -> Path | None:
    """Return the file of this name from the latest attempt that has one."""
    return max(seed.glob(f"fit-*/{name}"), key=lambda path: (len(path.parent.name), path.parent.name), default=None)


def read_runs(folder: Path, record: Record) -> dict[str, dict[int, RunResult]]:
    """Return each variant's finished runs, by seed."""
    return {
        name: {
            seed: _read_run(results.parent, folder)
            for seed in record.seeds
            if (results := latest_file(seed_folder(folder / variant, seed), "results.json"))
        }
        for name, variant in record.folders.items()
    }


def _read_run(run: Path, study: Path) -> RunResult:
    try:
        results = json.loads((run / "results.json").read_bytes())
        with (run / "metrics.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        epochs, train_loss, val_loss, val_map = (
            np.array([float(row[column] or "nan") for row in rows])
            for column in ("epoch", "train/loss", "val/loss", "val/map")
        )
        scores = {metric: results[metric] for metric in METRICS}
        if results["unseen"]:
            scores |= {metric: results["unseen"][metric.removeprefix("unseen_")] for metric in UNSEEN_METRICS}
        classes = [entry for entry in results["per_class"] if entry["boxes"]]
        return RunResult(
            run.relative_to(study).as_posix(),
            scores,
            {entry["name"]: entry["ap"] for entry in classes},
            {entry["name"]: entry["boxes"] for entry in classes},
            results["pretrained_share"],
            History(epochs, tuple(row["phase"] for row in rows), train_loss, val_loss, val_map),
        )
    except (KeyError, ValueError) as error:
        raise UwdetError(
            f"cannot read the results in {run} ({error!r}). A study needs runs that validate; delete this run's "
            "seed folder to train it again."
        ) from error
