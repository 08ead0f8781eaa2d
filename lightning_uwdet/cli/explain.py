"""The `explain` verb."""

from dataclasses import asdict

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.explanation import explain


def run(invocation: Invocation) -> None:
    """Draw, and end with a non-zero status if any file could not be read."""
    result = invocation.call(explain)
    invocation.report(asdict(result), f"{len(result.pictures)} pictures are in {result.output}")
    if result.failed:
        raise UwdetError(f"{len(result.failed)} files could not be read, such as {next(iter(result.failed))}.")
