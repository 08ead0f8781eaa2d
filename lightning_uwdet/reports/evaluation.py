"""The page, figures and tables of `evaluate`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lightning_uwdet.analysis.accuracy import CLASS_COLUMNS, Accuracy
from lightning_uwdet.analysis.assessment import Assessment
from lightning_uwdet.analysis.curves import RECALLS, score_grid
from lightning_uwdet.core.arrays import Array, Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import read_image
from lightning_uwdet.core.letterbox import scaled_size
from lightning_uwdet.core.split import LabelledImage, Split
from lightning_uwdet.formats.tables import Table, format_interval
from lightning_uwdet.reports.figures import COLOURS, INK, add_legend, line_style, render, styled_figure
from lightning_uwdet.reports.page import Page
from lightning_uwdet.runtime.draw import draw_detections

RULE_NAMES = {"coco": "COCO's rule", "papers": "the papers' rule"}
_SCORE_COLUMNS = ("mAP50-95", "mAP50", "precision", "recall", "F1")
_WORST_IMAGES = 6
_MOST_CLASSES_DRAWN = 24
_FEW_OBJECTS = 10


def write_evaluation_report(
    folder: Path, assessment: Assessment, split: Split, predictions: Sequence[Detections], subject: str
) -> None:
    """Write `report.html`, `tables/` and `figures/`. `subject` says what was scored, and on what."""
    accuracy, intervals = assessment.accuracy, assessment.intervals
    page = Page("Evaluation", f"{subject}: {accuracy.images:,} images, {accuracy.boxes:,} objects.")
    page.headline(dict(zip(_SCORE_COLUMNS, _scores(accuracy), strict=True)))
    page.text(
        f"AP follows {RULE_NAMES[assessment.rule]}. The 95% interval over images is {format_interval(intervals.map)} "
        f"for mAP50-95 and {format_interval(intervals.map50)} for mAP50 ({intervals.resamples:,} bootstrap resamples; "
        "it leaves out the variation between training runs). Precision, recall and F1 are means over the classes, at "
        f"IoU 0.5 and a score threshold of {accuracy.score_threshold:.3f}."
    )
    if assessment.leaked:
        page.warning(describe_unseen(assessment))
    elif assessment.leaked is not None:
        page.text(describe_unseen(assessment))

    tables = evaluation_tables(assessment)
    for name, table in tables.items():
        table.save(folder / "tables" / name)
    page.heading("By class")
    page.table(*tables["classes"])
    _add_curves(page, assessment, folder / "figures")
    page.heading("By size and by rule")
    page.table(*tables["sizes"])
    page.table(*tables["rules"])
    if assessment.corruptions:
        page.heading("In poorer conditions")
        page.table(*tables["corruptions"])
        page.figure(_corruption_figure(assessment, folder / "figures"), "mAP50-95 under each corruption.")

    page.heading("Mistakes")
    page.figure(
        _confusion_figure(assessment, folder / "figures"),
        "Counts at the score threshold and IoU 0.5, shaded by their share of the row. The last column holds objects "
        "that no box covers, and the last row boxes that are left without an object.",
        wide=True,
    )
    mistakes = assessment.mistakes
    for index in mistakes.worst_images(_WORST_IMAGES):
        image, found = split.images[index], predictions[index]
        page.picture(
            _labels_beside_detections(
                image, found[np.asarray(found.scores) >= accuracy.score_threshold], split.class_names
            ),
            f"{image.path.name}: {mistakes.misses[index]} missed, {mistakes.false_alarms[index]} false alarms. "
            "Labels on the left, detections on the right.",
            wide=True,
        )
    page.write(folder / "report.html")


def describe_unseen(assessment: Assessment) -> str:
    """Say how many images are copies of training images, and what the others score."""
    if not assessment.leaked:
        return "No image is a copy of one in the train split."
    copies = f"{assessment.leaked:,} of {assessment.accuracy.images:,} images are copies of images in the train split."
    unseen = assessment.unseen
    if unseen is None:
        return f"{copies} No unseen object is left to score."
    return f"{copies} On the {unseen.images:,} unseen ones, mAP50-95 is {unseen.map:.3f} and mAP50 {unseen.map50:.3f}."


def evaluation_tables(assessment: Assessment) -> dict[str, Table]:
    """Return the report's tables, by file name."""
    accuracy, intervals = assessment.accuracy, assessment.intervals
    bounds = [interval or (None, None) for interval in (intervals.map, *intervals.per_class)]
    rare = [entry.name for entry in accuracy.per_class if 0 < entry.boxes < _FEW_OBJECTS]
    tables = {
        "classes": Table(
            (*CLASS_COLUMNS[:4], "95% low", "95% high", *CLASS_COLUMNS[4:]),
            [(*row[:4], *bound, *row[4:]) for row, bound in zip(accuracy.rows(), bounds, strict=True)],
            "A class with no objects is left out of the means."
            + (f" Fewer than {_FEW_OBJECTS} objects say little, interval included: {', '.join(rare)}." if rare else ""),
        ),
        "sizes": Table(
            ("size", "boxes", *_SCORE_COLUMNS[:2]),
            [(size, entry.boxes, entry.map, entry.map50) for size, entry in assessment.by_size.items()],
            "COCO's rule. Small boxes cover less than 32 x 32 pixels of the original image, large ones over 96 x 96.",
        ),
        "rules": Table(
            ("rule", *_SCORE_COLUMNS, "score threshold"),
            [(rule, *_scores(entry), entry.score_threshold) for rule, entry in assessment.by_rule.items()],
            "The papers' rule reads higher wherever recall stops short of 1. Use it only beside their tables.",
        ),
    }
    if assessment.corruptions:
        conditions = {"unchanged": accuracy} | assessment.corruptions
        tables["corruptions"] = Table(
            ("condition", *_SCORE_COLUMNS, "change in mAP50-95"),
            [(name, *_scores(entry), entry.map - accuracy.map) for name, entry in conditions.items()],
            "The same images, labels and score threshold in every row.",
        )
    return tables


def _scores(accuracy: Accuracy) -> tuple[float, ...]:
    return accuracy.map, accuracy.map50, accuracy.precision, accuracy.recall, accuracy.f1


def _drawn_classes(accuracy: Accuracy) -> list[int]:
    commonest = np.argsort([-entry.boxes for entry in accuracy.per_class], kind="stable")[:_MOST_CLASSES_DRAWN]
    return sorted(commonest.tolist())


def _add_curves(page: Page, assessment: Assessment, folder: Path) -> None:
    accuracy = assessment.accuracy
    which = f" The {_MOST_CLASSES_DRAWN} commonest classes are drawn." * (len(accuracy.per_class) > _MOST_CLASSES_DRAWN)

    def plot(name: str, x: Array, curves: dict[int, Array], labels: tuple[str, str], mark: float | None) -> bytes:
        drawn = [index for index in _drawn_classes(accuracy) if index in curves]
        with styled_figure() as figure:
            axes = figure.subplots()
            lines = [axes.plot(x, curves[index], linewidth=1, **line_style(n))[0] for n, index in enumerate(drawn)]
            lines += axes.plot(x, np.mean(list(curves.values()), axis=0), color=INK, linewidth=2.4)
            if mark is not None:
                axes.axvline(mark, color=INK, linestyle=":", linewidth=1)
            axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, 1), ylim=(0, 1.02))
            add_legend(figure, lines, [*(accuracy.per_class[index].name for index in drawn), "all classes"])
            return render(figure, folder / f"{name}.pdf")

    page.figure(
        plot("precision_recall", RECALLS, assessment.precision_curves, ("Recall", "Precision"), None),
        f"Precision against recall at IoU 0.5.{which}",
    )
    thresholds, chosen = score_grid(assessment.rule), accuracy.score_threshold
    page.figure(
        plot("f1_confidence", thresholds, assessment.f1_curves, ("Score threshold", "F1"), chosen),
        f"F1 against the score threshold. The dotted line is at {chosen:.3f}.{which}",
    )


def _confusion_figure(assessment: Assessment, folder: Path) -> bytes:
    per_class, drawn = assessment.accuracy.per_class, _drawn_classes(assessment.accuracy)
    others = sorted(set(range(len(per_class))) - set(drawn))
    groups = [*([index] for index in drawn), *([others] if others else []), [len(per_class)]]
    names = [*(per_class[index].name for index in drawn), *(["other classes"] if others else []), "background"]
    confusion = assessment.mistakes.confusion
    counts = np.array([[confusion[np.ix_(rows, columns)].sum() for columns in groups] for rows in groups])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = 2.2 + 0.36 * len(names)
    with styled_figure(side + 0.3, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else INK
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8, in_layout=False)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="True")
        axes.grid(False)
        return render(figure, folder / "confusion.pdf")


def _corruption_figure(assessment: Assessment, folder: Path) -> bytes:
    conditions = {"unchanged": assessment.accuracy} | assessment.corruptions
    with styled_figure(6, 3.2) as figure:
        axes = figure.subplots()
        colours = [INK, *[COLOURS[0]] * len(assessment.corruptions)]
        bars = axes.barh(list(conditions), [entry.map for entry in conditions.values()], color=colours)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set(xlabel="mAP50-95")
        return render(figure, folder / "corruptions.pdf")


def _labels_beside_detections(image: LabelledImage, found: Detections, class_names: Sequence[str]) -> Image:
    size = scaled_size(image.width, image.height, 560)
    pixels, scale = read_image(image.path, size), size[0] / image.width
    halves = [Detections(boxes.xyxy * scale, boxes.class_ids, boxes.scores) for boxes in (image.labels, found)]
    left, right = (draw_detections(pixels, boxes, class_names) for boxes in halves)
    return np.hstack([left, np.full((size[1], 8, 3), 255, np.uint8), right])
