"""The module, data module and callbacks for a `lightning.pytorch` Trainer, which refuses those of the other package."""

from lightning.pytorch import Callback, LightningDataModule, LightningModule

from lightning_uwdet.data.datamodule import DataModuleLogic
from lightning_uwdet.training.freezing import FreezingLogic
from lightning_uwdet.training.metrics import AccuracyLogic
from lightning_uwdet.training.module import ModuleLogic


class AccuracyCallback(AccuracyLogic, Callback):
    """Logs mAP, precision, recall and F1. `DetectionModule` adds it to the Trainer by itself."""


class DetectionModule(ModuleLogic, LightningModule):  # type: ignore[misc]  # the logic is typed against the other package
    """Trains a detector."""

    accuracy_callback = AccuracyCallback


class DetectionDataModule(DataModuleLogic, LightningDataModule):
    """Loads a labelled dataset for training and validation."""


class ProgressiveFreezing(FreezingLogic, Callback):
    """Unfreezes a pretrained network in phases."""
