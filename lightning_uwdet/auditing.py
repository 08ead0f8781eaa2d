"""Auditing a dataset, and writing the report."""

from dataclasses import replace
from pathlib import Path

from lightning_uwdet.analysis.audit import Audit, audit_dataset
from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.reports.audit import write_audit_report


def audit(data: str | Path, output: str | Path | None = None) -> Audit:
    """Describe a dataset, and find its flaws, its faults and the leaks between its splits.

    Args:
        data: A YOLO data.yaml or folder, a COCO file or folder, or a Pascal VOC folder.
        output: A new or empty folder for report.html and the tables. By default, the next runs/audit-N.
    """
    dataset = open_dataset(data, skip_faulty=True)
    dataset.check_outside(output)
    folder = output_folder(output, "audit")
    result = audit_dataset(dataset)
    return replace(result, report=write_audit_report(result, folder))
