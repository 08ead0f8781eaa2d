"""The page and tables of `study`."""

from pathlib import Path

from lightning_uwdet.analysis.comparison import DECIDING_METRIC, METRICS, UNSEEN_METRICS, Comparison, Difference
from lightning_uwdet.analysis.statistics import SIGNIFICANCE, Summary
from lightning_uwdet.formats.tables import Table, format_interval
from lightning_uwdet.reports import study_figures
from lightning_uwdet.reports.page import Page

_LABELS = METRICS | UNSEEN_METRICS


def write_study_report(folder: Path, comparison: Comparison) -> None:
    """Write `report.html`, `tables/` and `figures/`."""
    tables, figures = study_tables(comparison), folder / "figures"
    for name, table in tables.items():
        table.save(folder / "tables" / name)
    runs = sum(len(variant.runs) for variant in comparison.variants.values())
    page = Page(
        f"Study: {folder.resolve().name}",
        f"{len(comparison.variants)} variants, {runs} finished runs. Each score is by COCO's rule, for the run's best "
        "checkpoint, on the validation split that also chose that checkpoint.",
    )
    for warning in comparison.warnings:
        page.warning(warning)

    page.heading(f"Against the baseline, {comparison.baseline}")
    page.table(*tables["verdicts"])
    page.figure(
        study_figures.effects(comparison, figures),
        "Rings are single seeds. Bars are 95% t intervals: of each mean on the left, and of the mean difference "
        "between runs with the same seed on the right.",
        wide=True,
    )
    page.heading("Accuracy")
    page.table(*tables["accuracy"])
    page.heading("Cost")
    page.table(*tables["cost"])
    page.heading("The C2ICARE paper's ranking")
    page.table(*tables["ranking"])
    page.figure(
        study_figures.radar(comparison, figures),
        "Each axis runs from the worst variant (inner ring) to the best (outer ring), however small the gap.",
    )
    page.figure(
        study_figures.pareto(comparison, figures), "Higher and further left is better. The line joins the Pareto front."
    )
    page.heading("Training")
    page.figure(
        study_figures.training_curves(comparison, figures),
        "Lines are means over the seeds, and bands their range. Dotted lines mark where a freezing phase begins.",
        wide=True,
    )
    page.heading("By class")
    page.figure(study_figures.class_ap(comparison, figures), "Rings are single seeds, and bars their mean.", wide=True)
    page.table(*tables["classes"])
    page.heading("In full")
    for name in ("differences", "uncertainty", "runs"):
        page.table(*tables[name])
    page.write(folder / "report.html")


def study_tables(comparison: Comparison) -> dict[str, Table]:
    """Return the report's tables, by file name."""
    return {"verdicts": verdict_table(comparison)} | _accuracy_tables(comparison) | _cost_tables(comparison)


def verdict_table(comparison: Comparison) -> Table:
    """Return the answer to the study's question, one row per variant."""
    rows = []
    for name, variant in comparison.variants.items():
        change = variant.differences.get(DECIDING_METRIC)
        cells = _difference_cells(change) if change else (None,) * 4
        rows.append((name, len(variant.runs), _plus_minus(variant.summaries[DECIDING_METRIC]), *cells, variant.verdict))
    return Table(
        (
            "variant",
            "seeds",
            f"{_LABELS[DECIDING_METRIC]} ± SD",
            "difference",
            "95% interval",
            "p",
            "Holm p",
            "verdict",
        ),
        rows,
        f"Paired t-tests over seeds. A verdict needs a Holm-corrected p below {SIGNIFICANCE}; the intervals are not "
        "corrected. Variants that cannot be told apart may still differ by any amount within the interval.",
    )


def _accuracy_tables(comparison: Comparison) -> dict[str, Table]:
    variants = comparison.variants
    metrics = list(next(iter(variants.values())).summaries)
    labels = [_LABELS[metric] for metric in metrics]
    by_class = {name: variant.class_summaries() for name, variant in variants.items()}
    boxes = {
        key: n for variant in variants.values() for run in variant.runs.values() for key, n in run.class_boxes.items()
    }
    return {
        "accuracy": Table(
            ("variant", *labels),
            [(name, *map(_plus_minus, variant.summaries.values())) for name, variant in variants.items()],
            "Mean ± standard deviation over the seeds. Precision, recall and F1 are at each run's best-F1 threshold.",
        ),
        "classes": Table(
            ("class", "boxes", *variants),
            [(key, n, *(_plus_minus(found.get(key)) for found in by_class.values())) for key, n in boxes.items()],
            "AP50-95, mean ± standard deviation over the seeds.",
        ),
        "differences": Table(
            ("variant", "metric", "paired seeds", "difference", "95% interval", "p", "Holm p"),
            [
                (name, _LABELS[metric], change.summary.count, *_difference_cells(change))
                for name, variant in variants.items()
                for metric, change in variant.differences.items()
            ],
            "Each variant minus the baseline. Holm's correction is over the variants, within each metric.",
        ),
        "uncertainty": Table(
            ("variant", "metric", "seeds", "mean", "SD", "95% t low", "95% t high", "k = 2: 2 SD", "k = 2: 2 SE"),
            [
                (name, _LABELS[metric], s.count, s.mean, s.sd, *(s.interval or (None, None)), s.two_sd, s.two_se)
                for name, variant in variants.items()
                for metric, s in variant.summaries.items()
            ],
            "The t interval is for the mean. The C2ICARE paper's k = 2 uncertainty is given in both of its readings: "
            "twice the standard deviation describes single runs; twice the standard error describes the mean, and with "
            "three seeds covers about 82%, not 95%.",
        ),
        "runs": Table(
            ("variant", "seed", "epochs", *labels, "folder"),
            [
                (name, str(seed), len(run.history.epochs), *(run.scores[metric] for metric in metrics), run.folder)
                for name, variant in variants.items()
                for seed, run in variant.runs.items()
            ],
            "Every finished run.",
        ),
    }


def _cost_tables(comparison: Comparison) -> dict[str, Table]:
    costs, ranks = [], []
    for name, variant in comparison.variants.items():
        cost, rank = variant.cost, variant.rank
        sizes = cost.parameters, cost.parameters_fused, cost.gflops
        costs.append((name, *sizes, f"{cost.latency_ms:.2f}", f"{variant.pretrained_share:.1%}"))
        indices = (f"{index:#.3g}" for index in (rank.lps, rank.gesi, rank.pei))
        ranks.append((name, variant.summaries["f1"].mean, *indices, rank.score, rank.overfitting, rank.on_front))
    return {
        "cost": Table(
            ("variant", "parameters", "fused", "GFLOPs", "latency (ms)", "pretrained"),
            costs,
            f"For one square image of the training size. Latency is the median of the fused network alone, with the "
            f"variants timed in turn on {comparison.machine}. A variant with a smaller pretrained share starts behind.",
        ),
        "ranking": Table(
            ("variant", "F1", "LPS", "GESI", "PEI", "S", "overfitting Ω", "Pareto front"),
            ranks,
            "LPS, GESI and PEI are mAP50-95 per millisecond, per GFLOP and per million fused parameters. S is the mean "
            "of these and F1, each scaled from the worst variant (0) to the best (1): it stretches differences that "
            "are only noise, and changes when a variant is added. Ω is (validation loss - training loss) / training "
            "loss over the last five epochs.",
        ),
    }


def _plus_minus(summary: Summary | None) -> str | None:
    if summary is None:
        return None
    return f"{summary.mean:.3f}" + ("" if summary.sd is None else f" ± {summary.sd:.3f}")


def _difference_cells(change: Difference) -> tuple[str | None, ...]:
    interval = change.summary.interval
    p_values = (None if p is None else f"{p:#.3g}" for p in (change.p_value, change.p_holm))
    return (f"{change.summary.mean:+z.4f}", format_interval(interval, 4) if interval else None, *p_values)
