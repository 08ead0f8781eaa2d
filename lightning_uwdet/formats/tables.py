"""Tables as CSV, Markdown and LaTeX, in which users' text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

Row = Sequence[Any]

# A spreadsheet runs a cell that starts like this as a formula, unless the cell is just a number.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$]")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}  # `\\` reads a following [ or *
    | {"±": r"$\pm$", "²": "$^2$", "Ω": r"$\Omega$"}
)


class Table(NamedTuple):
    """A finished table, in the order of `Page.table`'s arguments."""

    header: Row
    rows: Sequence[Row]
    caption: str = ""

    def save(self, stem: Path) -> None:
        """Write the table as `.csv`, `.md` and `.tex`."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        write_csv(stem.with_suffix(".csv"), self.header, self.rows)
        stem.with_suffix(".md").write_text(markdown_table(self.header, self.rows), encoding="utf-8")
        stem.with_suffix(".tex").write_text(latex_table(self.header, self.rows), encoding="utf-8")

    def text(self) -> str:
        """Return the table for a terminal."""
        from tabulate import tabulate

        cells = [[format_cell(value) for value in row] for row in self.rows]
        return tabulate(cells, self.header, disable_numparse=True)


def write_csv(path: Path, header: Row, rows: Iterable[Row]) -> None:
    """Write rows as they come. Text that a spreadsheet would run gets a leading apostrophe; None is an empty cell."""
    with open_table(path) as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)


def open_table(path: Path) -> TextIO:
    """Open a new file for `csv.writer`."""
    return path.open("w", newline="", encoding="utf-8", errors="backslashreplace")


def clock_time(seconds: float, decimals: int = 3) -> str:
    """Return `HH:MM:SS.fff`.

    >>> clock_time(3599.9996), clock_time(12.4, 6), clock_time(61, 0)
    ('01:00:00.000', '00:00:12.400000', '00:01:01')
    """
    whole, fraction = divmod(round(seconds * 10**decimals), 10**decimals)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}" + (f".{fraction:0{decimals}}" * bool(decimals))


def format_cell(value: Any) -> str:
    """Return a value as every readable table shows it.

    >>> [format_cell(value) for value in (0.50495, 1200, None, True, "cod")]
    ['0.505', '1,200', '-', 'yes', 'cod']
    """
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:z.3f}"
    return " ".join(str(value).split())


def format_interval(interval: tuple[float, float] | None, digits: int = 3) -> str:
    """Return an interval as `[low, high]`."""
    return "-" if interval is None else f"[{interval[0]:z.{digits}f}, {interval[1]:z.{digits}f}]"


def markdown_table(header: Row, rows: Iterable[Row]) -> str:
    """Return a pipe table."""
    cells = [[_MARKDOWN_SPECIALS.sub(r"\\\g<0>", format_cell(value)) for value in row] for row in (header, *rows)]
    cells.insert(1, ["---"] * len(header))
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def latex_table(header: Row, rows: Iterable[Row]) -> str:
    """Return a `tabular` that needs the booktabs package."""
    lines = [" & ".join(format_cell(value).translate(_LATEX) for value in row) + r" \\" for row in (header, *rows)]
    opening = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([opening, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", r"\end{tabular}", ""])


def inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
