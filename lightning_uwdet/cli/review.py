"""The `review` verb."""

from lightning_uwdet.cli.count import report_counts
from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.counting import review


def run(invocation: Invocation) -> None:
    """Recount, and say how much the review changed."""
    counts = invocation.call(review)
    deleted, moved = sum(it.deleted for it in counts.deployments), sum(it.moved for it in counts.deployments)
    report_counts(invocation, counts, f"Tracks deleted: {deleted}. Moved to another class: {moved}.\n")
