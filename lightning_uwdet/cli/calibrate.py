"""The `calibrate` verb."""

from lightning_uwdet.calibration import calibrate
from lightning_uwdet.cli.invocation import Invocation
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.reports.calibration import calibration_tables


def run(invocation: Invocation) -> None:
    """Calibrate, and end with a non-zero status if the swept range holds no threshold."""
    result = invocation.call(calibrate)
    notes, tables = result.calibration.notes, calibration_tables(result.calibration)
    lines = [tables["sweep"].text()]
    if result.threshold is not None:
        lines += [f"\nAt the counting threshold, {result.threshold:.3f}:", tables["errors"].text(), *notes]
        lines.append(f"The calibrated model is {result.model}")
    invocation.report(result.to_dict(), "\n".join([*lines, f"The report is {result.output / 'report.html'}"]))
    if result.threshold is None:
        raise UwdetError(f"no model was written. {notes[-1]}")
