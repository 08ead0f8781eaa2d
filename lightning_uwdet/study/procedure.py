"""The `study` verb: check, train, measure, report."""

import hashlib
import logging
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from lightning_uwdet.analysis.comparison import Comparison, compare_variants
from lightning_uwdet.analysis.ranking import Cost
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.reports.study import write_study_report
from lightning_uwdet.study.design import Design, read_design
from lightning_uwdet.study.folder import (
    LOG,
    Record,
    Timing,
    claim_folder,
    read_record,
    read_runs,
    variant_folder,
    write_record,
)
from lightning_uwdet.study.processes import ask_worker
from lightning_uwdet.study.runner import Job, device_slots, run_jobs, run_label
from lightning_uwdet.study.variants import DataDigests, Variant, check_variants

logger = logging.getLogger(__name__)

_BUSY_PERCENT = 25


@dataclass(frozen=True, eq=False)
class StudyResult:
    """What `run_study` found.

    Attributes:
        output: The study's folder.
        comparison: Of the runs that finished.
        unfinished: Why each other run has no result.
    """

    output: Path
    comparison: Comparison
    unfinished: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values."""
        comparison = self.comparison
        return {
            "output": str(self.output),
            "baseline": comparison.baseline,
            "variants": {name: variant.to_dict() for name, variant in comparison.variants.items()},
            "machine": comparison.machine,
            "warnings": list(comparison.warnings),
            "unfinished": self.unfinished,
        }


def run_study(
    study: str | Path | None = None,
    output: str | Path | None = None,
    *,
    seeds: list[int] | None = None,
    fit_flags: list[str] | None = None,
    runs_per_device: int = 1,
    gpus: list[int] | None = None,
    latency_device: str = "cpu",
) -> StudyResult:
    """Train every variant with every seed, and compare them. Calling it again does only what is left to do.

    Args:
        study: The YAML file of variants and seeds, which --config also names. Without it, only the report of the
            study in `output` is written again.
        output: A new or empty folder, or that of an earlier study. By default `runs/study-NAME`.
        seeds: Replace the file's.
        fit_flags: Flags of `fit` for every run, which win over the file. On the command line, write them as they
            are: --data.path, --model.weights, --trainer.max_epochs and so on.
        runs_per_device: How many runs share each GPU, or the CPU where there is none.
        gpus: The GPUs to use, counted from 0. By default all.
        latency_device: The torch device on which the variants are timed.
    """
    check_range("runs_per_device", runs_per_device, 1)
    if study is None:
        record = None if output is None else read_record(Path(output).expanduser())
        if output is None or record is None:
            raise UwdetError("name a study with --config FILE, or the folder of an earlier one with --output.")
        with claim_folder(Path(output).expanduser()):
            return _report(Path(output).expanduser(), record, {})

    design = read_design(study, seeds)
    folder = Path("runs", f"study-{Path(study).stem}") if output is None else Path(output).expanduser()
    with claim_folder(folder):
        earlier = read_record(folder)
        logger.info("Checking %d variants", len(design.variants))
        variants, gpu_count = check_variants(design, fit_flags or [], folder / LOG)
        slots = device_slots(gpu_count, gpus, runs_per_device)
        record, jobs = _lay_out(folder, design, variants, earlier)
        pending = [job for job in jobs if not job.latest("results.json")]
        logger.info("%d of %d runs are left to train in %s", len(pending), len(jobs), folder)
        failures = run_jobs(pending, slots)
        record.timing = _measure(folder, jobs, record.timing, latency_device)
        write_record(folder, record)
        return _report(folder, record, failures)


def _lay_out(
    folder: Path, design: Design, variants: Sequence[Variant], earlier: Record | None
) -> tuple[Record, list[Job]]:
    """Give each variant the folder that its digest names, and list the runs seed by seed, so pairs finish early."""
    datasets: DataDigests = {}
    by_digest: dict[str, Variant] = {}
    for variant in variants:
        twin = by_digest.setdefault(variant.digest(datasets), variant)
        if twin is not variant:
            raise UwdetError(
                f"variants {twin.name!r} and {variant.name!r} come to the same settings. Does a flag override the one "
                "that sets them apart?"
            )
    folders = {variant.name: variant_folder(folder, variant.slug, digest) for digest, variant in by_digest.items()}
    record = Record(
        design.baseline, design.seeds, folders, len(set(datasets.values())) == 1, earlier.timing if earlier else None
    )
    write_record(folder, record)
    for variant in variants:
        path = folder / folders[variant.name]
        if earlier and variant.name in earlier.folders and not path.exists():
            logger.info("%s: its settings, data, weights or code have changed, so it is trained anew", variant.name)
        path.mkdir(parents=True, exist_ok=True)
        (path / "config.yaml").write_text(yaml.safe_dump(variant.config, sort_keys=False))
    return record, [
        Job(variant, digest, folder / folders[variant.name], seed)
        for seed in design.seeds
        for digest, variant in by_digest.items()
    ]


def _measure(folder: Path, jobs: Sequence[Job], earlier: Timing | None, device: str) -> Timing | None:
    """Time all the variants in turn, unless this machine has done so already while it was idle."""
    finished = {job: results for job in jobs if (results := job.latest("results.json"))}
    names = {job: job.folder.relative_to(folder).as_posix() for job in finished}
    models = {names[job]: str(best) for job, run in finished.items() if (best := run.with_name("best.ckpt")).exists()}
    host = hashlib.sha256(f"{platform.node()} {device}".encode()).hexdigest()[:12]
    if earlier and set(names.values()) <= earlier.costs.keys():
        lacks_models = len(models) < len(set(names.values()))  # as in a copy that left the checkpoints behind
        if lacks_models or (earlier.host == host and earlier.was_idle):
            return earlier
    if not models:
        return None
    logger.info("Timing %d variants", len(models))
    was_idle = psutil.cpu_percent(interval=0.5) < _BUSY_PERCENT
    imports = sorted({module for job in finished for module in job.variant.imports})
    answer = ask_worker("measure", {"models": models, "imports": imports, "device": device}, folder / LOG)
    return Timing(answer["machine"], host, was_idle, {name: Cost(**cost) for name, cost in answer["costs"].items()})


def _report(folder: Path, record: Record, failures: dict[str, str]) -> StudyResult:
    runs, timing = read_runs(folder, record), record.timing
    labels = [run_label(name, seed) for name, by_seed in runs.items() for seed in record.seeds if seed not in by_seed]
    unfinished = {label: failures.get(label, "it has not finished") for label in labels}
    if not any(runs.values()):
        raise UwdetError(f"no run has finished. {labels[0]}: {unfinished[labels[0]]}")
    if timing is None or any(by_seed and record.folders[name] not in timing.costs for name, by_seed in runs.items()):
        raise UwdetError("the variants have not all been timed. Run the study with --config; it needs their best.ckpt.")

    warnings = [f"{label} is left out: {cause}" for label, cause in unfinished.items()]
    if not record.shares_data:
        warnings.append("The variants have different datasets. Their scores compare only if they validate alike.")
    if not timing.was_idle:
        warnings.append("Other work was running during the timing, which affects latency, LPS and S. Run it again.")
    costs = {name: timing.costs[variant] for name, variant in record.folders.items() if runs[name]}
    comparison = Comparison(
        record.baseline, compare_variants(runs, record.baseline, costs), timing.machine, tuple(warnings)
    )
    write_study_report(folder, comparison)
    return StudyResult(folder, comparison, unfinished)
