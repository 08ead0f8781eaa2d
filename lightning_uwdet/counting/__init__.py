"""From video to the counts of a survey, and their review. No torch."""

from lightning_uwdet.counting.outputs import Counts
from lightning_uwdet.counting.reviewing import review
from lightning_uwdet.counting.running import count

__all__ = ["Counts", "count", "review"]
