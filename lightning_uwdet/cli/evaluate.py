"""The `evaluate` verb."""

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.evaluation import evaluate
from lightning_uwdet.formats.tables import format_interval
from lightning_uwdet.reports.evaluation import RULE_NAMES, describe_unseen, evaluation_tables


def run(invocation: Invocation) -> None:
    """Score, and print the table of classes."""
    result = invocation.call(evaluate)
    assessment = result.assessment
    lines = [
        result.accuracy.table(),
        f"AP follows {RULE_NAMES[assessment.rule]}. 95% intervals over images: mAP50-95 "
        f"{format_interval(assessment.intervals.map)}, mAP50 {format_interval(assessment.intervals.map50)}.",
    ]
    if assessment.leaked:
        lines.append(describe_unseen(assessment))
    if assessment.corruptions:
        lines.append(f"\n{evaluation_tables(assessment)['corruptions'].text()}")
    invocation.report(result.to_dict(), "\n".join([*lines, f"The report is {result.output / 'report.html'}"]))
