"""How far a run has come, by whichever of its limits is nearest."""

from typing import Any

Trainer = Any
"""A Trainer from `pytorch_lightning` or from `lightning.pytorch`; the two share no class."""


def run_progress(trainer: Trainer, within_epoch: float = 0.0) -> float:
    """Return the share of the run that is done, by `max_epochs`, `max_steps` or `max_time`.

    Args:
        trainer: The running trainer.
        within_epoch: The share of the current epoch to count as done.
    """
    shares = [0.0]
    if (trainer.max_epochs or 0) > 0:
        shares.append((trainer.current_epoch + within_epoch) / trainer.max_epochs)
    if trainer.max_steps > 0:
        shares.append(trainer.global_step / trainer.max_steps)
    if timer := run_timer(trainer):
        shares.append(timer.time_elapsed() / max(timer.time_elapsed() + timer.time_remaining(), 1e-9))
    return min(max(shares), 1.0)


def agreed_progress(trainer: Trainer, within_epoch: float = 0.0) -> float:
    """Return `run_progress`, the same on all ranks even though their clocks differ. All ranks must call it."""
    progress = run_progress(trainer, within_epoch)
    return trainer.strategy.broadcast(progress) if run_timer(trainer) else progress


def run_timer(trainer: Trainer) -> Any:
    """Return the callback that enforces `max_time`, or None."""
    timers = (callback for callback in trainer.callbacks if hasattr(callback, "time_remaining"))
    return next((timer for timer in timers if timer.time_remaining() is not None), None)
