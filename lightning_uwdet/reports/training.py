"""The pictures in a run's folder."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import read_image, write_image
from lightning_uwdet.core.letterbox import Letterbox, scaled_size
from lightning_uwdet.core.split import LabelledImage
from lightning_uwdet.reports.figures import styled_figure
from lightning_uwdet.runtime.draw import draw_detections

_PANELS = {
    "Box loss": ("train/box_loss", "val/box_loss"),
    "Class loss": ("train/class_loss", "val/class_loss"),
    "Distance loss": ("train/distance_loss", "val/distance_loss"),
    "mAP": ("val/map50", "val/map"),
    "At the best F1": ("val/precision", "val/recall"),
    "Learning rate": ("learning_rate",),
}
_COMPARED_IMAGES, _CELL = 8, 512


def plot_history(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Plot the rows of `metrics.csv` against the epoch, with a dotted line where a freezing phase begins."""
    new_phases = [row["epoch"] for before, row in pairwise(history) if row["phase"] != before["phase"]]
    with styled_figure(10, 5.4) as figure:
        for axes, (title, columns) in zip(figure.subplots(2, 3).flat, _PANELS.items(), strict=True):
            for column in columns:
                rows = [row for row in history if column in row]
                marker = "." if len(rows) < 30 else None
                axes.plot([row["epoch"] for row in rows], [row[column] for row in rows], marker=marker, label=column)
            for epoch in new_phases:
                axes.axvline(epoch - 0.5, color="grey", linestyle=":")
            axes.set(title=title, xlabel="epoch")
            axes.locator_params("x", integer=True)
            if len(columns) > 1:
                axes.legend()
        figure.savefig(path, dpi=130)


def write_grid(path: Path, cells: Sequence[Image], columns: int) -> None:
    """Save pictures of one size in rows, with white gaps."""
    framed = [np.pad(cell, ((3, 3), (3, 3), (0, 0)), constant_values=255) for cell in cells]
    columns = min(columns, len(framed))
    framed += [np.full_like(framed[0], 255)] * (-len(framed) % columns)
    write_image(
        path, np.vstack([np.hstack(framed[start : start + columns]) for start in range(0, len(framed), columns)])
    )


def write_comparison(
    path: Path, results: Sequence[tuple[LabelledImage, Detections]], class_names: Sequence[str], score_threshold: float
) -> None:
    """Save a spread of images, each with its labels on the left and its predictions on the right."""
    shown = results[:: math.ceil(len(results) / _COMPARED_IMAGES)]
    sizes = [scaled_size(image.width, image.height, _CELL) for image, _ in shown]
    canvas = max(width for width, _ in sizes), max(height for _, height in sizes)
    cells = []
    for (image, found), size in zip(shown, sizes, strict=True):
        letterbox = Letterbox((image.width, image.height), size, canvas)
        pixels = letterbox.apply(read_image(image.path, size))
        for boxes in (image.labels, found[np.greater_equal(found.scores, score_threshold)]):  # type: ignore[arg-type]
            placed = Detections(letterbox.to_canvas(boxes.xyxy), boxes.class_ids, boxes.scores)
            cells.append(draw_detections(pixels, placed, class_names))
    write_grid(path, cells, columns=4)
