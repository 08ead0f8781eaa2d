"""Progressive freezing: train the new parts first, then more and more of the pretrained network."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.data.progress import Trainer, agreed_progress, run_timer
from lightning_uwdet.training.optimization import Schedule, Span
from lightning_uwdet.training.trainable import train_only


@dataclass
class Phase:
    """One phase of a run.

    Args:
        parts: What trains: `backbone`, `context`, `neck`, `head`, a stage such as `p5`, or `all`.
        length: In epochs, if the lengths add up to the run's; otherwise all are scaled to it.
        learning_rate: The phase's peak rate. Null keeps the module's, here and below.
        weight_decay: The phase's weight decay.
        schedule: How the rate falls within the phase.
    """

    parts: list[str]
    length: float
    learning_rate: float | None = None
    weight_decay: float | None = None
    schedule: Schedule | None = None


PAPER_PHASES = (
    Phase(["context", "head"], 15, 1e-3, 5e-4, "constant"),
    Phase(["context", "neck", "head"], 15, 1e-3, 5e-4, "cosine"),
    Phase(["all"], 20, 5e-3, 1e-4, "cosine"),
)


class FreezingLogic:
    """Unfreezes a network in phases, each with a fresh optimiser state, warm-up and schedule."""

    def __init__(self, phases: list[Phase] | None = None) -> None:
        """Set the phases.

        Args:
            phases: By default those of the C2ICARE paper: `context` and `head`, then `neck` too, then all.
        """
        self.phases = list(PAPER_PHASES if phases is None else phases)
        check_range("the number of freezing phases", len(self.phases), 1)
        for phase in self.phases:
            check_range("a phase's length", phase.length, 1e-6)
        self._index: int | None = None
        self._first_batch = 0
        self._is_applied = False

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._index, self._is_applied = None, False

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        for part in {part for phase in self.phases for part in phase.parts} - {"all"}:
            pl_module.network.part(part)
        if 0 < (trainer.max_epochs or 0) < len(self.phases) and not trainer.fast_dev_run:
            raise UwdetError(
                f"{len(self.phases)} freezing phases need at least as many epochs, not {trainer.max_epochs}."
            )
        if not pl_module.has_pretrained_weights:
            raise UwdetError(
                "ProgressiveFreezing needs pretrained weights, or it would freeze random ones. Pass --model.weights "
                "FILE (a .ckpt or an Ultralytics .pt), or --model.arch uwdet-n, whose backbone is pretrained."
            )

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        bounds = self._bounds(trainer)
        progress = agreed_progress(trainer)
        index = sum(progress >= bound - 1e-9 for bound in bounds[1:-1])
        if index < len(self.phases) - 1 or index != self._index:
            _restart_early_stopping(trainer)
        if index != self._index:
            self._index, self._first_batch, self._is_applied = index, pl_module.batches_done, False
            pl_module.restart_optimization()
        if not self._is_applied:
            phase = self.phases[index]
            changes: dict[str, Any] = {key: vars(phase)[key] for key in ("learning_rate", "weight_decay", "schedule")}
            settings = replace(pl_module.optimization, **{key: new for key, new in changes.items() if new is not None})
            pl_module.span = Span(settings, bounds[index], bounds[index + 1], self._first_batch)
            pl_module.phase = index + 1
            train_only(pl_module.network, settings, phase.parts)
            self._is_applied = True

    def state_dict(self) -> dict[str, Any]:
        return {"index": self._index, "first_batch": self._first_batch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._index, self._first_batch = state_dict["index"], state_dict["first_batch"]

    def _bounds(self, trainer: Trainer) -> list[float]:
        """Return where phases begin and end, as shares of the run: on whole epochs, if the run is counted in them."""
        ends = list(itertools.accumulate(phase.length for phase in self.phases))
        shares = [0.0, *(end / ends[-1] for end in ends)]
        epochs = trainer.max_epochs or 0
        if epochs < len(self.phases) or run_timer(trainer) or trainer.max_steps > 0:
            return shares
        starts = [0]
        for later, share in zip(range(len(self.phases) - 1, -1, -1), shares[1:], strict=True):
            starts.append(min(max(round(share * epochs), starts[-1] + 1), epochs - later))
        return [start / epochs for start in starts]


def _restart_early_stopping(trainer: Trainer) -> None:
    """Make the next score count as an improvement, so that patience runs out only within the last phase."""
    for stopper in trainer.early_stopping_callbacks:
        stopper.wait_count = 0
        stopper.best_score = torch.tensor(math.inf if stopper.mode == "min" else -math.inf)
