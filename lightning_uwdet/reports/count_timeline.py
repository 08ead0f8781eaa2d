"""A deployment's counts over time: a lane for each class that was seen."""

import warnings
from pathlib import Path
from textwrap import shorten

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.formats.tables import clock_time
from lightning_uwdet.reports.figures import COLOURS, INK, render, styled_figure
from lightning_uwdet.survey.results import DeploymentResult

TIMELINE = "timeline.svg"

_LANE_FILL = 0.8
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_MISSING = {"facecolor": "#FFF6E5", "edgecolor": "#E69F00", "hatch": "//", "linewidth": 0.8, "zorder": 3}


def write_timeline(path: Path, result: DeploymentResult, peaks: Array, step: float, end: float) -> None:
    """Draw the timeline as SVG.

    Args:
        path: The file.
        result: The deployment.
        peaks: `(steps, classes)`: the most in one frame during each step from its start, or -1 with no frame.
        step: Seconds.
        end: The last time to show.
    """
    seen = [(class_id, entry) for class_id, entry in enumerate(result.classes) if entry.count.max_n]
    steps = np.flatnonzero(peaks[:, 0] >= 0)
    edges = np.append(result.start + steps * step, end)
    lanes, span = max(len(seen), 1), end - result.start
    with styled_figure(11, 0.9 + lanes * max(1.2 / lanes, 0.45)) as figure, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
        axes = figure.add_subplot()
        labels = []
        for lane, (class_id, entry) in enumerate(reversed(seen)):
            heights = lane + _LANE_FILL * peaks[steps, class_id] / (entry.count.max_n or 1)
            changes = np.flatnonzero(np.diff(heights, prepend=-1))
            colour = COLOURS[class_id % len(COLOURS)]
            axes.stairs(heights[changes], np.append(edges[changes], end), baseline=lane, fill=True, color=colour)
            axes.axhline(lane, color=colour, linewidth=0.6)
            axes.plot(
                entry.count.max_n_time or 0, lane + _LANE_FILL + 0.06, "v", color=INK, markersize=5, clip_on=False
            )
            name = entry.name if len(entry.name) <= 36 else shorten(entry.name, 36, placeholder="") or entry.name[:36]
            labels.append(f"{name}\nMaxN {entry.count.max_n}")
        # A gap of unknown length is a band of nominal width, so that it cannot be taken for an empty stretch.
        bands = [(gap.start, span / 50 if gap.end is None else gap.end - gap.start) for gap in result.gaps]
        axes.broken_barh(bands, (-0.05, lanes + 0.05), **_MISSING)
        axes.set_yticks(np.arange(len(seen)) + _LANE_FILL / 2, labels)
        tick = next((seconds for seconds in _TICK_SECONDS if span / seconds <= 12), span / 10)
        ticks = np.arange(np.ceil(result.start / tick) * tick, end + 1e-6, tick).tolist()
        axes.set_xticks(ticks, [clock_time(time, 0) for time in ticks])
        axes.set(xlim=(result.start, max([end, *map(sum, bands)])), ylim=(-0.05, lanes), xlabel="Time in the video")
        axes.tick_params(axis="y", length=0)
        axes.grid(visible=False, axis="y")
        render(figure, path)
