"""The `count` verb."""

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.counting import Counts, count
from lightning_uwdet.formats.tables import Table

_COLUMNS = ("deployment", "class", "max_n", "mean_count", "tracks", "status")
_MOST_ROWS = 40


def run(invocation: Invocation) -> None:
    """Count, and end with a non-zero status if any video is missing."""
    report_counts(invocation, invocation.call(count))


def report_counts(invocation: Invocation, counts: Counts, remark: str = "") -> None:
    """Print the summary, and then raise if it lacks anything."""
    summary, failed = counts.summary, counts.failed
    table = Table(_COLUMNS, [[row[column] for column in _COLUMNS] for row in summary])
    shown = table.text() if len(summary) <= _MOST_ROWS else f"{len(counts.deployments)} deployments are in summary.csv."
    invocation.report(
        {"output": counts.output, "summary": summary, "failed": failed, "resumed": counts.resumed},
        f"{shown}\n{remark}Results are in {counts.output}; start with report.html.",
    )
    faults = [f"Evidence frames are lacking: {it.evidence_problem}" for it in counts.deployments if it.evidence_problem]
    missing = f"video is missing from {len(failed)} of {len(counts.deployments)} deployments; gaps.csv says where."
    if failed or faults:
        raise UwdetError(" ".join([missing] * bool(failed) + faults[:1]))
