"""The two tables that users write: when each deployment starts, and which taxon each class is."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError, closest_match, existing_path
from lightning_uwdet.counting.names import folded
from lightning_uwdet.counting.watching import Job
from lightning_uwdet.formats.global_archive import Taxon
from lightning_uwdet.video.deployments import Deployment
from lightning_uwdet.video.times import to_seconds

_MOST_BYTES = 20_000_000
_OTHER_HEADINGS = {"opcode": "deployment", "start time": "start", "start s": "start", "duration s": "duration"}
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def read_jobs(
    path: str | Path, deployments: Sequence[Deployment], duration: float | None, *, expect_all: bool
) -> list[Job]:
    """Give each deployment its row's `start`, and its `duration` if it has one.

    Args:
        path: The table.
        deployments: Those that have video. Each needs a row.
        duration: For the rows that give none.
        expect_all: Whether a row with no video is a deployment that has failed, and not merely one for another day.
    """
    rows = _rows_by_name(path, ("deployment", "start"), ("duration",))
    jobs, unused = [], dict(rows)

    def job(deployment: Deployment, name: str) -> Job:
        place, row = rows[name]
        unused.pop(name, None)
        own = _seconds(f"{place}: duration", row["duration"]) if row.get("duration") else duration
        if own == 0:
            raise UwdetError(f"{place}: duration must be more than 0.")
        return Job(deployment, _seconds(f"{place}: start", row["start"]), own)

    by_key = _by_key(rows)
    for deployment in deployments:
        spellings = (deployment.name, deployment.name + deployment.files[0].suffix)
        name = next(filter(None, (_find(spelling, rows, by_key) for spelling in spellings)), None)
        if name is None:
            raise UwdetError(
                f"{path} has no row for the deployment {deployment.name!r}.{closest_match(deployment.name, unused)} "
                "Every deployment needs its start, even if that is 0."
            )
        jobs.append(job(deployment, name))
    return jobs + [job(Deployment(name, ()), name) for name in list(unused) if expect_all]


def read_taxa(path: str | Path) -> dict[str, Taxon | None]:
    """Return the taxon of each class that the table lists; None where its row is otherwise empty."""
    taxa = {}
    for name, (_, row) in _rows_by_name(path, ("class", *Taxon._fields)).items():
        ranks = ["" if row[rank] in ("NA", "N/A", "-") else row[rank] for rank in Taxon._fields]
        taxa[name] = Taxon.parse(*ranks) if any(ranks) else None
    return taxa


def taxa_of_classes(taxa: Mapping[str, Taxon | None], class_names: Iterable[str]) -> dict[str, Taxon | None]:
    """Return `taxa` with every class under its exact name. A class that was left out would read as an absence."""
    by_key, exact = _by_key(taxa), dict(taxa)
    for class_name in class_names:
        name = _find(class_name, taxa, by_key)
        if name is None:
            raise UwdetError(
                f"the table of taxa has no row for the class {class_name!r}.{closest_match(class_name, taxa, 0.7)} Add "
                "one, with no family, genus or species if it is not for GlobalArchive, and give the table as --taxa."
            )
        exact[class_name] = taxa[name]
    return exact


def _key(name: str) -> str:
    return " ".join(folded(name).replace("\\", "/").lstrip("'").split())  # our own tables put ' before a formula


def _by_key(names: Iterable[str]) -> dict[str, str | None]:
    by_key: dict[str, str | None] = {}
    for name in names:
        by_key[_key(name)] = None if _key(name) in by_key else name
    return by_key


def _find(name: str, rows: Mapping[str, object], by_key: Mapping[str, str | None]) -> str | None:
    """Return the row of that name, or else the only one that differs from it in case or spacing alone."""
    return name if name in rows else by_key.get(_key(name))


def _seconds(place: str, text: str) -> float:
    if match := _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise UwdetError(
            f"{place} is {text!r}, where {match[1]!r} may mark thousands or decimals. Write it as H:MM:SS."
        )
    return to_seconds(place, re.sub(r"(?<=\d),(?=\d+$)", ".", text))


def _rows_by_name(
    path: str | Path, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, tuple[str, dict[str, str]]]:
    """Return each row's place, for messages, and its cells, by its cell in the first required column."""
    rows: dict[str, tuple[str, dict[str, str]]] = {}
    for place, row in _read_rows(existing_path(path, "table"), required, optional):
        name = row[required[0]]
        if not name:
            raise UwdetError(f"{place} names no {required[0]}.")
        if rows.setdefault(name, (place, row))[1] != row:
            raise UwdetError(f"{place} differs from an earlier row for {name!r}. Keep one of them.")
    if not rows:
        raise UwdetError(f"{path} has no rows below its headings.")
    return rows


def _read_rows(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    if path.stat().st_size > _MOST_BYTES:
        raise UwdetError(f"{path} is larger than {_MOST_BYTES // 10**6} MB, which is too much for such a table.")
    try:
        headings, lines = _below_headings(path, path.read_text(encoding="utf-8-sig"), required)
    except (UnicodeDecodeError, csv.Error) as error:
        raise UwdetError(f"{path} is not CSV in UTF-8 ({error}). In a spreadsheet, save it as 'CSV UTF-8'.") from error
    for column in (*required, *optional):
        alike = [heading for heading in headings if heading == column or heading.startswith(f"{column} ")]
        if headings.count(column) > 1 or (alike and column not in headings):
            raise UwdetError(f"{path} must have one column called just {column!r}, but has {alike}.")
    for number, cells in lines:
        is_remark = cells[0].startswith("#") and not any(cells[1:])
        if is_remark or list(map(_heading, cells)) == headings:
            continue
        if any(cells[len(headings) :]):
            raise UwdetError(
                f"{path}, line {number} has more cells than there are headings. Quote a cell with a comma."
            )
        row = dict(zip(headings, cells + [""] * len(headings), strict=False))
        yield f"{path}, line {number}", {column: row.get(column, "") for column in (*required, *optional)}


def _below_headings(path: Path, text: str, required: Sequence[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Find the row of headings, under any title, and with it the delimiter. Return it and the lines that follow."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = ((reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader)
        for _, cells in lines:
            if set(required) <= set(headings := list(map(_heading, cells))):
                return headings, [line for line in lines if any(line[1])]
    raise UwdetError(f"{path} needs a row of headings with {', '.join(required)}. It begins {text[:60]!r}.")


def _heading(cell: str) -> str:
    words = " ".join(re.findall(r"[^\W_]+", cell.casefold()))
    return _OTHER_HEADINGS.get(words, words)
