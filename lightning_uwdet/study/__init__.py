"""Comparing variants over several seeds. Torch is imported only by the processes that a study starts."""

from lightning_uwdet.study.procedure import StudyResult, run_study

__all__ = ["StudyResult", "run_study"]
