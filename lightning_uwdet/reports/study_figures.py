"""The figures of `study`. Each is written to `folder`, and returned as SVG."""

from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_uwdet.analysis.comparison import DECIDING_METRIC, METRICS, Comparison
from lightning_uwdet.analysis.ranking import min_max
from lightning_uwdet.analysis.statistics import Summary
from lightning_uwdet.reports.figures import INK, add_legend, line_style, render, styled_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RINGS: dict[str, Any] = {"linestyle": "none", "marker": "o", "markerfacecolor": "none", "markersize": 4}
_MARKERS = "osD^vP*X"
_MOST_CLASSES_DRAWN = 20


def effects(comparison: Comparison, folder: Path) -> bytes:
    """Draw each variant's score, and its difference from the baseline."""
    variants, label = comparison.variants, METRICS[DECIDING_METRIC]
    baseline_runs = variants[comparison.baseline].runs if comparison.baseline in variants else {}
    with styled_figure(9, 1.1 + 0.42 * len(variants)) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        for row, variant in enumerate(variants.values()):
            scores = {seed: run.scores[DECIDING_METRIC] for seed, run in variant.runs.items()}
            _seeds_and_interval(left, row, list(scores.values()), variant.summaries[DECIDING_METRIC])
            if change := variant.differences.get(DECIDING_METRIC):
                paired = scores.keys() & baseline_runs.keys()
                changes = [scores[seed] - baseline_runs[seed].scores[DECIDING_METRIC] for seed in sorted(paired)]
                _seeds_and_interval(right, row, changes, change.summary)
        left.set_yticks(range(len(variants)), list(variants))
        left.set(xlabel=label, ylim=(len(variants) - 0.4, -0.6))
        right.axvline(0, color=INK, linewidth=0.8)
        right.set(xlabel=f"{label} minus that of {comparison.baseline}")
        for axes in (left, right):
            axes.locator_params(axis="x", nbins=6)
        render(figure, folder / "effects.png")
        return render(figure, folder / "effects.pdf")


def _seeds_and_interval(axes: "Axes", row: int, values: list[float], summary: Summary) -> None:
    colour = line_style(row)["color"]
    axes.plot(values, [row + 0.22] * len(values), color=colour, **_RINGS)
    if summary.interval:
        axes.plot(summary.interval, [row, row], color=colour, marker="|")
    axes.plot(summary.mean, row, "o", color=colour)


def radar(comparison: Comparison, folder: Path) -> bytes:
    """Draw the fish paper's radar chart."""
    labels = ("mAP50-95", "F1", "LPS", "GESI", "PEI", "GFLOPs\n(inverted)")
    values = [
        (
            each.summaries["map"].mean,
            each.summaries["f1"].mean,
            each.rank.lps,
            each.rank.gesi,
            each.rank.pei,
            -each.cost.gflops,
        )
        for each in comparison.variants.values()
    ]
    angles = np.linspace(0, 2 * np.pi, len(labels) + 1)
    with styled_figure(6, 4.2) as figure:
        axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
        lines = []
        for index, radii in enumerate(min_max(np.array(values))):
            lines += axes.plot(angles, [*radii, radii[0]], marker="o", markersize=3, **line_style(index))
        axes.set_xticks(angles[:-1], labels)
        axes.set_yticks([0, 0.5, 1], [])
        axes.set_ylim(-0.25, 1.08)
        axes.tick_params(axis="x", pad=9)
        axes.spines["polar"].set_visible(False)
        add_legend(figure, lines, list(comparison.variants))
        return render(figure, folder / "radar.pdf")


def pareto(comparison: Comparison, folder: Path) -> bytes:
    """Draw S against the overfitting score."""
    ranks = [variant.rank for variant in comparison.variants.values()]
    points = np.array([(rank.overfitting, rank.score) for rank in ranks], float)
    with styled_figure(6, 4.2) as figure:
        axes = figure.subplots()
        front = points[[bool(rank.on_front) for rank in ranks]]
        axes.plot(*front[front[:, 0].argsort()].T, color=INK, linestyle="--", linewidth=1)
        marks = [
            axes.plot(*point, _MARKERS[index % len(_MARKERS)], color=line_style(index)["color"], markersize=8)[0]
            for index, point in enumerate(points)
        ]
        axes.set(xlabel="Overfitting score Ω", ylabel="Score S", ylim=(-0.05, 1.05))
        axes.locator_params(axis="x", nbins=6)
        add_legend(figure, marks, list(comparison.variants))
        return render(figure, folder / "pareto.pdf")


def training_curves(comparison: Comparison, folder: Path) -> bytes:
    """Draw mAP and both losses by epoch."""
    panels = {"val_map": "Validation mAP50-95", "train_loss": "Training loss", "val_loss": "Validation loss"}
    histories = [[run.history for run in variant.runs.values()] for variant in comparison.variants.values()]
    phase_starts = {
        history.epochs[index] - 0.5
        for group in histories
        for history in group
        for index, (before, after) in enumerate(pairwise(history.phases), 1)
        if before != after
    }
    with styled_figure(11, 3.4) as figure:
        for axes, (column, label) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            lines = []
            for index, group in enumerate(histories):
                epochs = np.concatenate([history.epochs for history in group])
                values = np.concatenate([getattr(history, column) for history in group])
                steps = np.unique(epochs[np.isfinite(values)])
                by_step = [values[(epochs == step) & np.isfinite(values)] for step in steps]
                mean, low, high = ([reduce(seeds) for seeds in by_step] for reduce in (np.mean, np.min, np.max))
                lines += axes.plot(steps, mean, marker="." if len(steps) < 10 else "", **line_style(index))
                axes.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.12, linewidth=0)
            for start in sorted(phase_starts):
                axes.axvline(start, color=INK, linestyle=":", linewidth=1)
            axes.set(xlabel="Epoch", ylabel=label)
            axes.locator_params(axis="x", integer=True, nbins=6)
        add_legend(figure, lines, list(comparison.variants))
        return render(figure, folder / "training.pdf")


def class_ap(comparison: Comparison, folder: Path) -> bytes:
    """Draw the AP of the commonest classes in every run."""
    variants = list(comparison.variants.values())
    boxes = {name: n for variant in variants for run in variant.runs.values() for name, n in run.class_boxes.items()}
    classes = sorted(boxes, key=boxes.__getitem__, reverse=True)[:_MOST_CLASSES_DRAWN]
    with styled_figure(11, 3.8) as figure:
        axes, marks = figure.subplots(), []
        for index, variant in enumerate(variants):
            ap = np.array([[run.class_ap.get(name, np.nan) for name in classes] for run in variant.runs.values()])
            places = np.arange(len(classes)) + 0.8 * ((index + 0.5) / len(variants) - 0.5)
            colour = line_style(index)["color"]
            marks += axes.plot(np.tile(places, len(ap)), ap.ravel(), color=colour, **_RINGS)
            axes.hlines(ap.mean(axis=0), places - 0.4 / len(variants), places + 0.4 / len(variants), color=colour)
        labels = [f"{name} ({boxes[name]:,})" for name in classes]
        axes.set_xticks(range(len(classes)), labels, rotation=25, ha="right", rotation_mode="anchor")
        axes.set(xlabel="Class (objects)", ylabel="AP50-95")
        axes.grid(False, axis="x")
        for boundary in range(1, len(classes)):
            axes.axvline(boundary - 0.5, color="#CBD2D9", linewidth=0.6)
        add_legend(figure, marks, list(comparison.variants))
        return render(figure, folder / "classes.pdf")
