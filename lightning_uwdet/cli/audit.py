"""The `audit` verb."""

from lightning_uwdet.auditing import audit
from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.reports.audit import audit_text


def run(invocation: Invocation) -> None:
    """Audit a dataset. Whatever is found, the status is 0."""
    result = invocation.call(audit)
    invocation.report(result.to_dict(), f"{audit_text(result)}\n\nReport: {result.report}")
