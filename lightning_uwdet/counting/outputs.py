"""The tables and the report over all the deployments."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_uwdet.core.outputs import replace_atomically
from lightning_uwdet.counting import tables
from lightning_uwdet.counting.deployment_outputs import describe_method
from lightning_uwdet.counting.store import Index
from lightning_uwdet.formats.global_archive import write_global_archive
from lightning_uwdet.reports.count import write_count_report
from lightning_uwdet.survey.results import DeploymentResult

GLOBAL_ARCHIVE = "global_archive"


@dataclass(frozen=True)
class Counts:
    """What `count` or `review` found.

    Attributes:
        output: The folder of results.
        deployments: Each one's counts.
        resumed: The names of those that an earlier run had finished.
    """

    output: Path
    deployments: tuple[DeploymentResult, ...]
    resumed: tuple[str, ...] = ()

    @property
    def summary(self) -> list[dict[str, Any]]:
        """The rows of `summary.csv`, with None for an unknown figure."""
        return [row for result in self.deployments for row in tables.summary_rows(result)]

    @property
    def failed(self) -> dict[str, str | None]:
        """What is missing of each deployment that is not complete."""
        return {result.name: result.problem for result in self.deployments if result.status != "complete"}


def write_outputs(counts: Counts, index: Index, *, reviewed: bool) -> None:
    """Join the deployments' tables, and write GlobalArchive's and the report."""
    for table in tables.NAMES:
        with replace_atomically(counts.output / table) as joined:
            for position, result in enumerate(counts.deployments):
                with (counts.output / result.folder / table).open("rb") as part:
                    if position:
                        part.readline()
                    shutil.copyfileobj(part, joined)
    rules = index.rules
    if rules.taxa:
        counted = {result.name: result.taxon_max_n for result in counts.deployments if result.status == "complete"}
        write_global_archive(
            counts.output / GLOBAL_ARCHIVE, rules.campaign, rules.distinct_taxa, counted, counts.failed
        )
    write_count_report(counts.output, counts.deployments, describe_method(index), reviewed=reviewed)
