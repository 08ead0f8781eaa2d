"""The `split` verb."""

from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.splitting import split


def run(invocation: Invocation) -> None:
    """Write a leak-free copy of a dataset."""
    result = invocation.call(split)
    dropped = f"Dropped {len(result.dropped):,} held-out images as leaks.\n" if result.dropped else ""
    invocation.report(result.to_dict(), f"{result.table()}\n\n{dropped}New dataset: {result.path}")
