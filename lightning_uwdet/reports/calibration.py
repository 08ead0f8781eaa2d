"""The page, figures and tables of `calibrate`."""

from pathlib import Path
from typing import Any

import numpy as np

from lightning_uwdet.analysis.calibration import Calibration, CountErrors, Counts, Estimate, Sweep
from lightning_uwdet.formats.tables import Table, format_interval
from lightning_uwdet.reports.figures import COLOURS, INK, render, styled_figure
from lightning_uwdet.reports.page import Page

_ERROR_COLUMNS = ("MAE", "MAPE (%)", "bias", "R²", "difference", "false alarms", "misses")
_INTERVALS = "Brackets are 95% bootstrap intervals over images."


def write_calibration_report(folder: Path, calibration: Calibration, counts: Counts, subject: str) -> None:
    """Write `report.html`, `tables/` and `figures/`. `counts` are those of the last split that was tried."""
    tables, figures, pooled = calibration_tables(calibration), folder / "figures", calibration.pooled
    for name, table in tables.items():
        table.save(folder / "tables" / name)
    page = Page("Counting threshold", f"{subject}, fitted on the validation split.")
    chosen = {f"threshold ({calibration.method})": calibration.threshold}
    page.headline(chosen | {"exact crossing": pooled.crossing, "root of the quadratic": pooled.quadratic.root})
    for note in calibration.notes:
        page.warning(note)
    if calibration.threshold is not None:
        page.heading("At the threshold")
        page.table(*tables["errors"])
    page.heading("The sweep")
    page.figure(_difference_figure(pooled, figures), f"Predicted total minus true total. {_equation(pooled)}")
    page.figure(
        _mistakes_figure(pooled, calibration.threshold, figures),
        "Counts are unbiased where the two lines cross, however high that is.",
    )
    if calibration.threshold is not None:
        page.figure(
            _agreement_figure(counts, calibration.threshold, figures),
            f"Counts in the images of the {list(calibration.trials)[-1]} split. A larger dot stands for more images.",
        )
    page.table(*tables["sweep"])
    page.table(*tables["sweep_spread"])
    page.heading("By class")
    page.table(*tables["classes"])
    if calibration.threshold is not None:
        page.table(*tables["class_errors"])
    page.write(folder / "report.html")


def calibration_tables(calibration: Calibration) -> dict[str, Table]:
    """Return the report's tables, by file name."""
    rows, classes = calibration.pooled.rows, calibration.per_class
    tables = {
        "sweep": Table(
            ("threshold", *_ERROR_COLUMNS),
            [(row.threshold, *_error_cells(row)) for row in rows],
            f"An error is an image's predicted count minus its true count, all classes together. {_INTERVALS}",
        ),
        "sweep_spread": Table(
            ("threshold", *(f"{name} ± 2 SD" for name in _ERROR_COLUMNS[:3])),
            [(row.threshold, _spread(row.mae), _spread(row.mape, 100, 1), _spread(row.bias)) for row in rows],
            "As the C2ICARE paper prints it. Its k = 2 uncertainty is twice the standard deviation between images: it "
            "says how far single images scatter, not how well the mean is known.",
        ),
        "classes": Table(
            ("class", "objects", "exact crossing", "root of the quadratic", "R² of the fit"),
            [(name, s.rows[0].objects, s.crossing, s.quadratic.root, s.quadratic.r2) for name, s in classes.items()],
            "Each class's own threshold. A dash means that the swept range holds none.",
        ),
        "class_sweeps": Table(
            ("class", "threshold", *_ERROR_COLUMNS),
            [(name, row.threshold, *_error_cells(row)) for name, entry in classes.items() for row in entry.rows],
        ),
    }
    if not calibration.trials:
        return tables
    split, last = list(calibration.trials.items())[-1]
    return tables | {
        "errors": Table(
            ("split", "images", "objects", *_ERROR_COLUMNS),
            [(name, t.images, t.pooled.objects, *_error_cells(t.pooled)) for name, t in calibration.trials.items()],
            "MAE and bias are objects per image. A bias of zero means only that false alarms and misses cancel. "
            + _INTERVALS,
        ),
        "class_errors": Table(
            ("class", "objects", *_ERROR_COLUMNS),
            [(name, errors.objects, *_error_cells(errors)) for name, errors in last.per_class.items()],
            f"On the {split} split, at the one threshold for all classes, which need not suit each. {_INTERVALS}",
        ),
    }


def _error_cells(row: CountErrors) -> tuple[Any, ...]:
    estimates = _bounded(row.mae), _bounded(row.mape, 100, 0), _bounded(row.bias), _bounded(row.r2)
    return (*estimates, _bounded(row.difference, digits=0), row.false_alarms, row.misses)


def _bounded(estimate: Estimate | None, scale: int = 1, digits: int = 2) -> str | None:
    if estimate is None:
        return None
    low, high = estimate.interval
    return f"{scale * estimate.value:z.{digits}f} {format_interval((scale * low, scale * high), digits)}"


def _spread(estimate: Estimate | None, scale: int = 1, digits: int = 3) -> str | None:
    if estimate is None or estimate.two_sd is None:
        return None
    return f"{scale * estimate.value:z.{digits}f} ± {scale * estimate.two_sd:.{digits}f}"


def _equation(pooled: Sweep) -> str:
    a, b, c = pooled.quadratic.coefficients
    fit = "" if pooled.quadratic.r2 is None else f", with R² = {pooled.quadratic.r2:.4f}"
    return f"The quadratic is {a:z.2f}θ² {b:+z.2f}θ {c:+z.2f}{fit}."


def _difference_figure(pooled: Sweep, folder: Path) -> bytes:
    thresholds = [row.threshold for row in pooled.rows]
    smooth = np.linspace(thresholds[0], thresholds[-1], 100)
    with styled_figure(5.6, 3.6) as figure:
        axes = figure.subplots()
        axes.axhline(0, color=INK, linewidth=0.8)
        low, high = np.array([row.difference.interval for row in pooled.rows]).T
        axes.fill_between(thresholds, low, high, color=COLOURS[0], alpha=0.12, linewidth=0, label="95% interval")
        axes.plot(thresholds, [row.difference.value for row in pooled.rows], "s", color=COLOURS[0], label="measured")
        axes.plot(smooth, np.polyval(pooled.quadratic.coefficients, smooth), color=COLOURS[1], label="quadratic")
        if (root := pooled.quadratic.root) is not None:
            axes.plot(root, 0, "o", color=COLOURS[1], label=f"root, {root:.3f}")
        if pooled.crossing is not None:
            axes.plot(pooled.crossing, 0, "*", color=INK, markersize=11, label=f"exact crossing, {pooled.crossing:.3f}")
        axes.set(xlabel="Score threshold θ", ylabel="Difference in total count")
        axes.legend()
        return render(figure, folder / "difference.pdf")


def _mistakes_figure(pooled: Sweep, threshold: float | None, folder: Path) -> bytes:
    thresholds = [row.threshold for row in pooled.rows]
    with styled_figure(5.6, 3.6) as figure:
        axes = figure.subplots()
        axes.plot(thresholds, [row.false_alarms for row in pooled.rows], marker="o", label="false alarms")
        axes.plot(thresholds, [row.misses for row in pooled.rows], marker="s", label="misses")
        if threshold is not None:
            axes.axvline(threshold, color=INK, linestyle=":", linewidth=1)
        axes.set(xlabel="Score threshold θ", ylabel=f"Mistakes, for {pooled.rows[0].objects:,} objects", ylim=(0, None))
        axes.legend()
        return render(figure, folder / "mistakes.pdf")


def _agreement_figure(counts: Counts, threshold: float, folder: Path) -> bytes:
    points, images = np.unique(np.column_stack([counts.true, counts.predicted(threshold)]), axis=0, return_counts=True)
    with styled_figure(4.2, 3.8) as figure:
        axes = figure.subplots()
        axes.plot([0, points.max()], [0, points.max()], color=INK, linewidth=0.8)
        axes.scatter(points[:, 0], points[:, 1], 14 + 150 * (images - 1) / images.max(), alpha=0.6, linewidths=0)
        axes.set(xlabel="True count", ylabel="Predicted count", aspect="equal")
        axes.locator_params(integer=True)
        return render(figure, folder / "agreement.pdf")
