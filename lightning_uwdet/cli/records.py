"""The `records` verb."""

from dataclasses import asdict

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.monitoring.spreadsheets import export_records


def run(invocation: Invocation) -> None:
    """Export, and end with a non-zero status if any record could not be read."""
    result = invocation.call(export_records)
    invocation.report(asdict(result), f"{result.records} records. Tables are in {result.output}")
    if result.unreadable:
        raise UwdetError(f"the database is damaged: {result.unreadable} more records could not be read.")
