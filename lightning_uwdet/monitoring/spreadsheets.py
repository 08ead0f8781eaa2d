"""A monitor's records as CSV tables, read without disturbing it and as far as damage allows."""

import csv
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from lightning_uwdet.core.errors import existing_path
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.formats.tables import Row, inert, open_table
from lightning_uwdet.monitoring import database
from lightning_uwdet.monitoring.records import Record
from lightning_uwdet.monitoring.settings import DEFAULT_OUTPUT

_BATCH = 500
_LONGEST_LOSS = 10_000  # records in a row, after which a database that has lost its own count is taken to have ended
_WINDOW = ("number", "site", "cage", "start", "end")
_COUNT = ("coverage", "class", "max_n", "mean_count", "share")
_HEADERS = {
    "records": (*_WINDOW, "state", "coverage", "clock_step_seconds", "id", "sent"),
    "counts": (*_WINDOW, *_COUNT),
    "camera_counts": (*_WINDOW, "camera", "frames", "lag_seconds", *_COUNT),
    "gaps": ("number", "site", "cage", "camera", "start", "end", "seconds", "cause"),
    "readings": (*_WINDOW, "sensor", "status", "value", "age_seconds", "low", "high"),
    "alerts": (*_WINDOW, "kind", "subject", "value", "limit", "new"),
}


@dataclass(frozen=True)
class ExportedRecords:
    """The folder of tables, how many records they hold, and how many more were too damaged to read."""

    output: Path
    records: int
    unreadable: int


def export_records(
    source: str | Path = DEFAULT_OUTPUT, output: str | Path | None = None, after: int = 0
) -> ExportedRecords:
    """Write a monitor's records as CSV tables. The monitor may be running.

    Args:
        source: The monitor's output folder, or the database in it.
        output: A new or empty folder. By default `runs/records-N`.
        after: Leave out the records up to this number.
    """
    path = existing_path(source, "source")
    path = existing_path(path / database.FILE_NAME, "the database") if path.is_dir() else path
    with database.explained_failures(path):
        connection = database.open_to_read(path)
    with closing(connection), ExitStack() as files:
        folder = output_folder(output, "records")
        writers = {name: csv.writer(files.enter_context(open_table(folder / f"{name}.csv"))) for name in _HEADERS}
        for name, header in _HEADERS.items():
            writers[name].writerow(header)
        stored, sent = (_readable(connection, "SELECT stored, sent FROM progress") or [(None, 0)])[0]
        written, last = 0, after
        for record in _intact_records(connection, after, stored):
            for name, row in _rows(record, is_sent=record.number <= sent):
                writers[name].writerow(map(inert, row))
            written, last = written + 1, record.number
    return ExportedRecords(folder, written, max(stored or 0, last) - after - written)


def _readable(connection: sqlite3.Connection, query: str, *values: int) -> list[Any] | None:
    try:
        return connection.execute(query, values).fetchall()
    except sqlite3.DatabaseError:
        return None


def _intact_records(connection: sqlite3.Connection, after: int, stored: int | None) -> Iterator[Record]:
    """Read in short queries, which do not hold up the monitor's log, and one by one where a batch meets damage."""
    query = "SELECT body, checksum FROM records WHERE number BETWEEN ? AND ?"
    decoder, found = msgspec.json.Decoder(Record), after
    while after < (end := found + _LONGEST_LOSS if stored is None else stored):
        numbers = range(after + 1, min(after + _BATCH, end) + 1)
        rows = _readable(connection, query, numbers[0], numbers[-1])
        if rows is None or len(rows) < len(numbers):
            one = "SELECT body, checksum FROM records WHERE number = ?"
            rows = [row for number in numbers for row in _readable(connection, one, number) or []]
        for body, checksum in rows:
            if database.is_intact(body, checksum):
                yield (record := decoder.decode(body))
                found = record.number
        after = numbers[-1]


def _rows(record: Record, *, is_sent: bool) -> Iterator[tuple[str, Row]]:
    """Yield each table's rows. Where nothing was observed there is one row, with empty counts."""
    place = record.number, record.site, record.cage
    window = *place, _utc(record.start), _utc(record.end)
    yield "records", (*window, record.state, record.coverage, record.clock_step_seconds, record.id, is_sent)
    for cells in _count_cells(record.counts):
        yield "counts", (*window, record.coverage, *cells)
    for camera in record.cameras:
        for cells in _count_cells(camera.counts):
            yield "camera_counts", (*window, camera.name, camera.frames, camera.lag_seconds, camera.coverage, *cells)
        for gap in camera.gaps:
            seconds = (gap.end - gap.start).total_seconds()
            yield "gaps", (*place, camera.name, _utc(gap.start), _utc(gap.end), seconds, gap.cause)
    for sensor, reading in record.readings.items():
        yield "readings", (*window, sensor, *msgspec.structs.astuple(reading))
    for alert in record.alerts:
        yield "alerts", (*window, *msgspec.structs.astuple(alert))


def _count_cells(counts: dict[str, Any] | None) -> list[Row]:
    return [(name, *msgspec.structs.astuple(count)) for name, count in (counts or {}).items()] or [(None,) * 4]


def _utc(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
