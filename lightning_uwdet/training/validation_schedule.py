"""Validating a set number of times in a run, and always at its end."""

import sys
from typing import Any

from pytorch_lightning import Callback

from lightning_uwdet.data.progress import Trainer, agreed_progress


class ValidationSchedule(Callback):
    """On a CPU, one pass over whole validation images can cost as much as an epoch of training windows.

    Args:
        count: How many evenly spaced times to validate. None leaves that to the Trainer, but for the last time.
    """

    def __init__(self, count: int | None) -> None:
        self.count = count

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._trainer_interval = trainer.check_val_every_n_epoch
        self._validated_at = agreed_progress(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._progress = agreed_progress(trainer, (batch_idx + 1) / trainer.num_training_batches)
        if self._progress >= 1:
            # Lightning validates on a stop, but only in an epoch that is due. Its timer may be a moment behind.
            trainer.should_stop = trainer.should_stop or not trainer.is_last_batch
            trainer.check_val_every_n_epoch = 1 if self._trainer_interval else None
        elif self.count:
            is_due = int(self._progress * self.count + 1e-9) > int(self._validated_at * self.count + 1e-9)
            trainer.check_val_every_n_epoch = 1 if is_due else sys.maxsize

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._validated_at = self._progress
