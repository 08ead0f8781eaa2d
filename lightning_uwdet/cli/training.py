"""The `fit`, `validate` and `test` verbs."""

import json
import logging
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import yaml
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.utilities.exceptions import SIGTERMException

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.cli.lightning_cli import DetectionCLI
from lightning_uwdet.cli.run_settings import with_data_of_run, with_settings_of_run
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.outputs import numbered_folder, replace_atomically
from lightning_uwdet.nn.model_files import read_checkpoint
from lightning_uwdet.reports.training import write_comparison
from lightning_uwdet.training.components import (
    AccuracyCallback,
    DetectionDataModule,
    DetectionModule,
    ProgressiveFreezing,
)
from lightning_uwdet.training.run_folder import AtomicCheckpointIO, RunRecorder
from lightning_uwdet.training.starting_point import refuse_change
from lightning_uwdet.training.summary import summarize
from lightning_uwdet.training.validation_schedule import ValidationSchedule

SIGTERM_STATUS = 143

# Lightning's advice on choices that are deliberate here.
_NEEDLESS_WARNINGS = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*but have no logger configured",
    ".*module.s. in eval mode",
    ".*LeafSpec",
)


def run(invocation: Invocation) -> None:
    """Train or score."""
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier's weights, which a backbone lacks
    with warnings.catch_warnings():
        for message in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            (_fit if invocation.verb == "fit" else _score)(invocation)
        except MisconfigurationException as error:
            raise UwdetError(f"trainer: {error}") from error


def _fit(invocation: Invocation) -> None:
    cli = DetectionCLI(with_settings_of_run(invocation))
    config = cli.config
    if config.validations is not None:
        check_range("validations", config.validations, 1)
    if config.ckpt_path:
        if "optimizer_states" not in read_checkpoint(config.ckpt_path):
            raise UwdetError(
                f"{config.ckpt_path} holds weights alone. Resume from last.ckpt, or start from it with --model.weights."
            )
        if config.model.arch is None:  # the checkpoint has been moved away from its config.yaml
            config.model.weights = config.ckpt_path
    data = cli.build_data()
    module = cli.build_module(data.class_names)
    if not config.ckpt_path:
        module.load_starting_weights()
    settings = cli.resolved_settings(module)
    recorder = RunRecorder(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    scorer = AccuracyCallback()
    callbacks = [scorer, ValidationSchedule(config.validations), recorder, *_progress_bar(cli)]
    trainer = cli.build_trainer(callbacks, [AtomicCheckpointIO()])
    if config.check:
        _check(trainer, module, data)
        return invocation.report({"config": settings}, "The settings, the network and the data are in order.")
    data.dataset.check_outside(trainer.default_root_dir)
    try:
        trainer.fit(module, datamodule=data, ckpt_path=config.ckpt_path)
    except (SIGTERMException, SystemExit) as stop:  # Lightning exits with status 0 on SIGTERM
        if trainer.is_global_zero:
            print(f"\nStopped. {_how_to_resume(invocation, recorder.folder)}", file=sys.stderr)
        raise SystemExit(SIGTERM_STATUS if isinstance(stop, SIGTERMException) else stop.code) from None
    except OSError as error:
        raise UwdetError(f"{error}. {_how_to_resume(invocation, recorder.folder)}") from error
    best = recorder.folder / "best.ckpt"
    if not recorder.latest_is_best:
        trainer.validate(module, datamodule=data, ckpt_path=best, verbose=False)
    if trainer.is_global_zero:
        extra = {"checkpoint": str(best), "pretrained_share": recorder.pretrained_share}
        _report(invocation, recorder.folder, scorer, data, "val", extra)


def _how_to_resume(invocation: Invocation, folder: Path | None) -> str:
    if folder is None or not (folder / "last.ckpt").exists():
        return "No epoch was saved yet, so run the same command again."
    imports = [word for module in invocation.values_of("--import") for word in ("--import", module)]
    return f"To resume: {shlex.join(['uwdet', 'fit', '--ckpt_path', str(folder / 'last.ckpt'), *imports])}"


def _score(invocation: Invocation) -> None:
    cli = DetectionCLI(with_data_of_run(invocation))
    path = cli.config.ckpt_path or cli.config.model.weights
    if path is None:
        raise UwdetError(f"{invocation.verb} needs a model: pass --ckpt_path FILE.")
    module = DetectionModule.load_from_checkpoint(path)
    asked = cli.config.model
    for key in ("arch", "backbone", "class_towers"):
        refuse_change(key, getattr(module.card, key), asked[key] or getattr(module.card, key))
    for slot, block in asked.blocks.items():
        refuse_change(f"blocks.{slot}", module.card.blocks.get(slot), block or module.card.blocks.get(slot))
    data, scorer = cli.build_data(), AccuracyCallback()
    trainer = cli.build_trainer([scorer, *_progress_bar(cli)], [], enable_checkpointing=False)
    data.dataset.check_outside(trainer.default_root_dir)
    split = "test" if invocation.verb == "test" else "val"
    (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        folder = numbered_folder(trainer.default_root_dir, invocation.verb)
        loss = float(trainer.callback_metrics[f"{split}/loss"]) if trainer.callback_metrics else None
        _report(invocation, folder, scorer, data, split, {"checkpoint": str(path), "loss": loss})


def _report(
    invocation: Invocation,
    folder: Path,
    scorer: AccuracyCallback,
    data: DetectionDataModule,
    split: str,
    extra: dict[str, Any],
) -> None:
    record, lines = {"run": str(folder)} | extra, [f"Results are in {folder}"]
    if scorer.accuracy:
        summary = summarize(scorer.metric, scorer.accuracy, data.dataset, split)
        results = list(scorer.metric.results.values())
        write_comparison(
            folder / "predictions.jpg", results, scorer.metric.class_names, scorer.accuracy.score_threshold
        )
        record, lines = record | summary.to_dict(), [summary.text(), *lines]
    with replace_atomically(folder / "results.json") as file:
        file.write(json.dumps(record, indent=2).encode())
    invocation.report(record, "\n" + "\n".join(lines))


def _check(trainer: Trainer, module: DetectionModule, data: DetectionDataModule) -> None:
    """Raise what `fit` would raise before its first step."""
    data.cache_gb, data.workers = 0, 0
    next(iter(data.train_dataloader()))
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, ProgressiveFreezing):
            callback.on_fit_start(trainer, module)


def _progress_bar(cli: DetectionCLI) -> list[TQDMProgressBar]:
    # A log file keeps every state of the bar.
    batches = (10 if cli.on_cuda else 1) * (1 if sys.stdout.isatty() else 50)
    return [] if cli.config.trainer.enable_progress_bar is False else [TQDMProgressBar(batches)]
