"""A deployment's counts over time: a lane for each class that was seen.

The SVG is built directly. This runs beside the model, where matplotlib would add a tenth to the memory.
"""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.formats.tables import clock_time
from lightning_uwdet.reports.figures import COLOURS, INK
from lightning_uwdet.survey.results import DeploymentResult

TIMELINE = "timeline.svg"

_WIDTH, _RIGHT_MARGIN, _AXIS_HEIGHT, _HEADROOM = 1120, 35, 26, 12
_LETTER_WIDTH, _MOST_LETTERS = 7.5, 32
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_GRID, _MISSING, _MISSING_GROUND = "#E4E7EB", "#E69F00", "#FFF6E5"


def write_timeline(path: Path, result: DeploymentResult, peaks: Array, step: float, end: float) -> None:
    """Draw the timeline.

    Args:
        path: The file.
        result: The deployment.
        peaks: `(steps, classes)`: the most in one frame during each step from its start, or -1 with no frame.
        step: Seconds.
        end: The last time to show.
    """
    seen = {class_id: entry for class_id, entry in enumerate(result.classes) if entry.count.max_n}
    labels = {class_id: _label(entry.name) for class_id, entry in seen.items()}
    lane_height = max(120 // max(len(seen), 1), 46)
    left, bottom = 15 + _LETTER_WIDTH * max([9, *map(len, labels.values())]), lane_height * max(len(seen), 1)
    span = max(end - result.start, step)

    def x(time: float) -> float:
        return round(left + (_WIDTH - _RIGHT_MARGIN - left) * (time - result.start) / span, 1)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {bottom + _AXIS_HEIGHT}")
    svg.attrib |= {"width": str(_WIDTH), "fill": INK, "style": "font: 12px sans-serif"}
    tick = next((seconds for seconds in _TICK_SECONDS if span / seconds <= 12), span / 10)
    for time in np.arange(math.ceil(result.start / tick) * tick, end + 0.01, tick).tolist():
        _add(svg, "path", d=f"M{x(time)} 0V{bottom + 5}", stroke=_GRID)
        _add(svg, "text", x=x(time), y=bottom + 19, text_anchor="middle").text = clock_time(time, 0)
    steps = np.flatnonzero(peaks[:, 0] >= 0)
    for lane, (class_id, entry) in enumerate(seen.items()):
        floor, counts, colour = lane_height * (lane + 1), peaks[steps, class_id], COLOURS[class_id % len(COLOURS)]
        levels = floor - (lane_height - _HEADROOM) * counts / counts.max()
        changes = np.flatnonzero(np.diff(counts, prepend=-1))
        outline = "".join(f"H{x(result.start + steps[at] * step)}V{levels[at]:.1f}" for at in changes.tolist())
        _add(svg, "path", d=f"M{left} {floor}{outline}H{x(end)}V{floor}Z", fill=colour, stroke=colour, stroke_width=0.6)
        _add(svg, "path", d=f"M{x(entry.count.max_n_time or 0)} {floor - lane_height + _HEADROOM - 1}l-4 -7h8Z")
        for rise, text in ((20, labels[class_id]), (5, f"MaxN {entry.count.max_n}")):
            _add(svg, "text", x=left - 8, y=floor - rise, text_anchor="end").text = text
    hatch = _add(svg, "pattern", id="missing", width=8, height=8, patternUnits="userSpaceOnUse")
    _add(hatch, "rect", width=8, height=8, fill=_MISSING_GROUND)
    _add(hatch, "path", d="M0 8L8 0", stroke=_MISSING)
    for gap in result.gaps:
        # A gap of unknown length gets a nominal width, so that it shows.
        right = x(gap.start) + 20 if gap.end is None else x(gap.end)
        _add(
            svg,
            "path",
            d=f"M{x(gap.start)} 1H{right}V{bottom + 1}H{x(gap.start)}Z",
            fill="url(#missing)",
            stroke=_MISSING,
        )
    ElementTree(svg).write(path, encoding="utf-8")


def _add(parent: Element, tag: str, **attributes: str | float) -> Element:
    return SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})


def _label(name: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    return text if len(text) <= _MOST_LETTERS else f"{text[: _MOST_LETTERS - 1]}…"
