"""The callbacks behind `fit`: the run's folder, its checkpoints and history, and when to validate."""

import logging
import time
from pathlib import Path
from typing import Any

from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from lightning_uwdet.analysis.datasets import save_split
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.outputs import numbered_folder, replace_atomically
from lightning_uwdet.data.batch import Batch
from lightning_uwdet.data.picture import IGNORED
from lightning_uwdet.data.progress import Trainer
from lightning_uwdet.formats.tables import write_csv
from lightning_uwdet.nn.archives import save_archive
from lightning_uwdet.nn.loss import TERMS
from lightning_uwdet.nn.model_files import read_checkpoint
from lightning_uwdet.reports.training import plot_history, write_grid
from lightning_uwdet.runtime.draw import draw_detections
from lightning_uwdet.training.metrics import LOGGED_SCORES

logger = logging.getLogger(__name__)

_TRAIN_COLUMNS = ("learning_rate", *(f"train/{name}" for name in ("loss", *TERMS)))
_VAL_COLUMNS = tuple(f"val/{name}" for name in ("loss", *TERMS, *LOGGED_SCORES))
COLUMNS = ("epoch", "elapsed_s", "phase", *_TRAIN_COLUMNS, *_VAL_COLUMNS)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer overwrites in place across file systems, and swallows a refused write."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        save_archive(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)


class RunRecorder(Checkpoint):
    """Keeps a run in a new folder. A resumed run gets a new folder too, which takes over the history and the best.

    Args:
        config: The resolved settings, as YAML.

    Attributes:
        folder: Set when the run starts.
        history: A row for each epoch.
        latest_is_best: Whether the latest validation was that of `best.ckpt`.
        pretrained_share: Of the parameters, when the run first began.
    """

    def __init__(self, config: str) -> None:
        self.config = config
        self.folder: Any = None
        self.latest_is_best = False
        self.pretrained_share = 0.0
        self.history: list[dict[str, float]] = []
        self._best_map = -1.0
        self._validation: dict[str, float] = {}
        self._has_drawn_batch = False

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        folder = numbered_folder(trainer.default_root_dir, "fit") if trainer.is_global_zero else None
        self.folder = trainer.strategy.broadcast(folder)
        sizes = {name: weight.numel() for name, weight in pl_module.network.named_parameters()}
        pretrained = sum(sizes.get(name, 0) for name in pl_module.network.pretrained_names)
        self.pretrained_share = pretrained / sum(sizes.values())
        self._started = time.monotonic() - (self.history[-1]["elapsed_s"] if self.history else 0)
        earlier_best = Path(trainer.ckpt_path).with_name("best.ckpt") if trainer.ckpt_path else None
        if earlier_best is None or not earlier_best.exists():
            self._best_map = -1.0
        if not trainer.is_global_zero:
            return
        logger.info("Writing the run to %s", self.folder)
        (self.folder / "config.yaml").write_text(self.config, encoding="utf-8")
        save_split(trainer.datamodule.dataset, self.folder)
        if earlier_best and self._best_map >= 0:
            _copy(earlier_best, self.folder / "best.ckpt")
        if trainer.ckpt_path:
            _copy(Path(trainer.ckpt_path), self.folder / "last.ckpt")
            self._write_history()

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Batch, batch_idx: int) -> None:
        if trainer.is_global_zero and not self._has_drawn_batch:
            self._has_drawn_batch, cells = True, []
            for image, boxes in batch.pictures()[:16]:
                labels = Detections(boxes[:, :4], boxes[:, 4])
                cells.append(draw_detections(image, labels[labels.class_ids != IGNORED], pl_module.class_names))
            write_grid(self.folder / "batch.jpg", cells, columns=4)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self._validation = _logged(trainer, _VAL_COLUMNS)
        self.latest_is_best = self._validation["val/map"] >= self._best_map
        if self.latest_is_best:
            self._best_map = self._validation["val/map"]
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        elapsed = round(time.monotonic() - self._started, 2)
        row = {"epoch": trainer.current_epoch + 1, "elapsed_s": elapsed, "phase": pl_module.phase}
        self.history.append(row | _logged(trainer, _TRAIN_COLUMNS) | self._validation)
        self._validation = {}
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        if trainer.is_global_zero:
            self._write_history()

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._best_map < 0:  # nothing was validated, so the last weights are the best known
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)
        if trainer.is_global_zero:
            plot_history(self.history, self.folder / "curves.png")

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning would put the stored patience back over the one that was asked for.
        for stopper in trainer.early_stopping_callbacks:
            checkpoint["callbacks"].get(stopper.state_key, {})["patience"] = stopper.patience

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best_map": self._best_map}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self._best_map = state_dict["history"], state_dict["best_map"]

    def _write_history(self) -> None:
        partial = self.folder / ".metrics.partial"
        write_csv(partial, COLUMNS, ([row.get(name) for name in COLUMNS] for row in self.history))
        partial.replace(self.folder / "metrics.csv")


def _copy(source: Path, target: Path) -> None:
    with replace_atomically(target) as file:
        file.write(source.read_bytes())


def _logged(trainer: Trainer, columns: tuple[str, ...]) -> dict[str, float]:
    return {
        name: float(f"{trainer.callback_metrics[name]:.6g}") for name in columns if name in trainer.callback_metrics
    }
