"""One style for every plot, with no pyplot and no lasting change to matplotlib's settings."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart, and three more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#8C564B", "#7F7F7F")
INK = "#1F2933"

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a class may be named $x$
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E4E7EB",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # journals refuse the default Type 3 fonts
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for every script
    "svg.hashsalt": "uwdet",
}


@contextmanager
def styled_figure(width: float = 6.0, height: float = 3.8) -> Iterator["Figure"]:
    """Yield a figure of this size in inches. Draw on it and save it inside the block, where the style holds."""
    from matplotlib import rc_context, rcsetup
    from matplotlib.figure import Figure

    with rc_context(_STYLE | {"axes.prop_cycle": rcsetup.cycler(color=COLOURS)}):
        yield Figure((width, height), layout="constrained")


def line_style(index: int) -> dict[str, Any]:
    """Return the colour and dashes of the `index`-th series; the dashes change when the colours run out."""
    lap, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": ("-", "--", ":", "-.")[lap % 4]}


def add_legend(figure: "Figure", handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Put a legend beside the axes. Unlike matplotlib's own, it keeps labels that start with an underscore."""
    legend = figure.legend(handles, ["label"] * len(labels), loc="outside right upper", ncols=-(-len(labels) // 20))
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def render(figure: "Figure", path: Path | None = None) -> bytes:
    """Return the figure as SVG, for `Page.figure`, and also write it to `path` if given."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    if path is not None:
        figure.set_layout_engine("none")  # it has just been laid out, which takes longer than drawing
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".svg":
            path.write_bytes(buffer.getvalue())
        else:
            figure.savefig(path)
    return buffer.getvalue()
