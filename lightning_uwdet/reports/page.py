"""A report as one self-contained HTML file. Everything given to it is shown as text, never as markup."""

import base64
from collections.abc import Iterable, Mapping
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import cv2

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.outputs import replace_atomically
from lightning_uwdet.core.version import VERSION
from lightning_uwdet.formats.tables import Row, format_cell


class Link(NamedTuple):
    """A table's cell that leads to a file, whose `path` is relative to the page."""

    text: str
    path: str

    def __str__(self) -> str:
        return self.text


class Page:
    """Collects the parts of a report in reading order. Neighbouring figures, and pictures, share rows.

    Args:
        title: The heading.
        subtitle: A line that says what was measured.
    """

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._parts: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        """Start a section."""
        self._parts.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        """Add a paragraph."""
        self._parts.append({"kind": "text", "text": text})

    def warning(self, text: str) -> None:
        """Add a paragraph that must not be missed."""
        self._parts.append({"kind": "warning", "text": text})

    def bullets(self, lines: Iterable[str]) -> None:
        """Add a list."""
        self._parts.append({"kind": "bullets", "lines": list(lines)})

    def headline(self, values: Mapping[str, Any]) -> None:
        """Add a row of large numbers, each above its label."""
        self._parts.append({"kind": "headline", "cards": values})

    def table(self, header: Row, rows: Iterable[Row], caption: str = "") -> None:
        """Add a table, whose cells are shown by `format_cell`."""
        self._parts.append({"kind": "table", "header": header, "rows": list(rows), "caption": caption})

    def figure(self, svg: bytes, caption: str, *, wide: bool = False) -> None:
        """Add a plot from `figures.render`; a `wide` one takes a whole row."""
        self._parts.append({"kind": "figure", "uri": _data_uri("svg+xml", svg), "caption": caption, "wide": wide})

    def picture(self, image: Image, caption: str, *, wide: bool = False) -> None:
        """Add RGB pixels, at the size given; a `wide` picture takes a whole row."""
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
        uri = _data_uri("jpeg", jpeg.tobytes())
        self._parts.append({"kind": "picture", "uri": uri, "caption": caption, "wide": wide})

    def write(self, path: Path) -> None:
        """Write the page."""
        from jinja2 import Environment, StrictUndefined

        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        environment.filters["cell"] = format_cell
        environment.filters["address"] = lambda value: quote(value.path) if isinstance(value, Link) else None
        template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
        groups = [(kind, list(parts)) for kind, parts in groupby(self._parts, key=lambda part: part["kind"])]
        html = template.render(title=self._title, subtitle=self._subtitle, groups=groups, version=VERSION)
        with replace_atomically(path) as file:
            file.write(html.encode(errors="backslashreplace"))


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
