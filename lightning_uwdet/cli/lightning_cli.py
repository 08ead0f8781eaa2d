"""LightningCLI, with this project's flags and defaults."""

from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.plugins.io import CheckpointIO

from lightning_uwdet.cli.invocation import Invocation, explained_errors
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.data.augmentation import Augmentation
from lightning_uwdet.nn.slots import Blocks
from lightning_uwdet.training.components import DetectionDataModule, DetectionModule
from lightning_uwdet.training.optimization import Optimization

DEFAULT_EPOCHS = 100
_NESTED = {"model.blocks": Blocks, "model.optimization": Optimization, "data.augmentation": Augmentation}


class DetectionCLI(LightningCLI):
    """Parses the flags of `fit`, `validate` and `test`, and seeds the process. Objects are built on request."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        super().__init__(
            DetectionModule,
            DetectionDataModule,
            save_config_callback=None,
            trainer_defaults={
                "default_root_dir": "runs",
                "logger": False,
                "enable_model_summary": False,
                "num_sanity_val_steps": 0,
                "log_every_n_steps": 10,
            },
            seed_everything_default=0,
            parser_kwargs={"prog": f"uwdet {invocation.verb}", "exit_on_error": False, "allow_abbrev": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Add each nested dataclass as a group of its own, so that stacked files merge and `--help` lists its keys."""
        parser.add_class_arguments(
            DetectionModule, "model", skip={"class_names", "blocks", "optimization"}, instantiate=False
        )
        parser.add_class_arguments(DetectionDataModule, "data", skip={"path", "augmentation"}, instantiate=False)
        parser.add_argument(
            "--data.path",
            type=str | None,
            help="A YOLO data.yaml or folder, a COCO file, a VOC folder, or `generated`.",
        )
        for key, settings in _NESTED.items():
            parser.add_class_arguments(settings, key, instantiate=False)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="The last.ckpt to resume, or the model to score.")
        parser.add_argument(
            "--validations", type=int | None, help="Validate this many times in the run, instead of after each epoch."
        )
        parser.add_argument("--check", action="store_true", help="Check the settings, network and data, and stop.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        arguments = self.invocation.prepare(parser)
        with explained_errors(parser):
            self.config = parser.parse_args(arguments)
        trainer = self.config.trainer
        if trainer.max_epochs is None and trainer.max_steps < 0 and trainer.max_time is None:
            trainer.max_epochs = DEFAULT_EPOCHS

    @property
    def on_cuda(self) -> bool:
        """Whether the Trainer will pick a CUDA device."""
        return self.config.trainer.accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()

    def instantiate_classes(self) -> None:
        """Build nothing yet: the module needs the data's classes, or a checkpoint's."""

    def build_data(self) -> DetectionDataModule:
        """Build the data module."""
        settings = self.config.data.as_dict()
        if settings["path"] is None:
            raise UwdetError("no dataset is named: pass --data.path PATH, or --data.path generated for a trial.")
        return DetectionDataModule(**settings | {"augmentation": Augmentation(**settings["augmentation"])})

    def build_module(self, class_names: list[str]) -> DetectionModule:
        """Build the module."""
        settings = self.config.model.as_dict()
        nested = {"blocks": Blocks(**settings["blocks"]), "optimization": Optimization(**settings["optimization"])}
        return DetectionModule(class_names, **settings | nested)

    def resolved_settings(self, module: DetectionModule) -> dict[str, Any]:
        """Return settings that repeat this run from any working folder."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        model, data, card = settings["model"], settings["data"], module.card
        model |= {
            "arch": card.arch,
            "backbone": card.backbone,
            "class_towers": card.class_towers,
            "blocks": card.blocks,
        }
        for section, key in ((model, "weights"), (model, "pretrained"), (data, "path")):
            if isinstance(section[key], str) and Path(section[key]).exists():
                section[key] = str(Path(section[key]).absolute())
        return {key: settings[key] for key in ("seed_everything", "model", "data", "trainer", "validations")}

    def build_trainer(self, callbacks: list[Any], plugins: list[Any], **overrides: Any) -> Trainer:
        """Build the Trainer, with these callbacks and plugins after the user's own."""
        with explained_errors(self.parser):
            settings = self.parser.instantiate(Namespace(trainer=self.config.trainer)).trainer.as_dict()
        for key, extra in (("callbacks", callbacks), ("plugins", plugins)):
            given = settings[key] or []
            given = given if isinstance(given, list) else [given]
            # One of the user's own replaces ours of the same kind, such as a progress bar.
            settings[key] = given + [ours for ours in extra if not any(_same_kind(ours, own) for own in given)]
        if settings["precision"] is None and self.on_cuda and self.invocation.verb == "fit":
            settings["precision"] = "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
        try:
            return Trainer(**settings | overrides)
        except ValueError as error:
            raise UwdetError(f"trainer: {error}") from error


def _same_kind(ours: Any, own: Any) -> bool:
    return any(isinstance(ours, kind) and isinstance(own, kind) for kind in (ProgressBar, CheckpointIO))
