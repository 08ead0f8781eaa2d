"""Records on their way out: stored first, and marked as sent only when a broker has taken them."""

import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from filelock import FileLock, Timeout

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.monitoring import database
from lightning_uwdet.monitoring.payloads import Payload
from lightning_uwdet.monitoring.records import Record

_RESERVE_BYTES = 2 * 2**20
_LAST_PLACE = "(SELECT coalesce(max(place), 0) + 1 FROM payloads)"
# A newer payload keeps its subject's place in the queue, so that every cage gets its turn.
_QUEUE_PAYLOAD = f"""
INSERT INTO payloads VALUES (?, ?, {_LAST_PLACE}, ?, ?)
ON CONFLICT (subject) DO UPDATE SET number = excluded.number, data = excluded.data
"""
_Statement = tuple[Any, ...]  # SQL, and then its values


class Progress(NamedTuple):
    """How far the monitor has come.

    Attributes:
        stored: The number of the last record.
        sent: The broker has acknowledged every record up to this one.
        covered_until_ms: The time up to which there are records, from 1970.
        relayed_at: When the slow link was last used, by `time.monotonic`.
    """

    stored: int
    sent: int
    covered_until_ms: int | None
    relayed_at: float | None


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Keep other monitors out of an output folder. The system ends the claim with the process, however that ends."""
    lock = FileLock(folder / ".lock", blocking=False)
    with database.explained_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UwdetError(f"another monitor is using {folder}. Give each an output folder of its own.") from None
    try:
        yield
    finally:
        lock.release()


class Outbox:
    """The database in a claimed folder. Any thread may call it.

    Args:
        folder: The monitor's output folder.
        free_space: Called while the disk is full. It deletes something, or returns False.

    Attributes:
        progress: As of the last write.
        failure: Set when the disk stays full. The monitor must then stop, within the space that was set aside.
    """

    def __init__(self, folder: Path, free_space: Callable[[], bool] | None = None) -> None:
        self.path = folder / database.FILE_NAME
        self.failure: database.NoRoomError | None = None
        self._reserve = folder / ".reserve"
        self._free_space = free_space
        self._lock = threading.RLock()
        while self._make_room():
            pass
        with database.explained_failures(self.path):
            if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # some file systems store zeros in no space
            self._connection = database.open_to_write(self.path)
        self.progress = self._read_progress()

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._connection.close()

    @property
    def backlog(self) -> int:
        """How many records the broker has yet to acknowledge."""
        progress = self.progress
        return progress.stored - progress.sent

    def add(self, records: Sequence[tuple[Record, Sequence[Payload]]], covered_until_ms: int) -> None:
        """Store the next records with their short payloads, and the time that they reach: all of it, or nothing."""
        changes: list[_Statement] = []
        for record, payloads in records:
            body = msgspec.json.encode(record)
            changes.append(("INSERT INTO records VALUES (?, ?, ?)", record.number, body.decode(), zlib.crc32(body)))
            changes += [(_QUEUE_PAYLOAD, one.subject, one.is_alert, record.number, one.data) for one in payloads]
        self._write(
            *changes, ("UPDATE progress SET stored = stored + ?, covered_until_ms = ?", len(records), covered_until_ms)
        )

    def unsent(self, limit: int) -> list[tuple[int, bytes]]:
        """Return the numbers and the JSON of the oldest records that are not yet sent."""
        rows = self._read("SELECT * FROM records WHERE number > ? ORDER BY number LIMIT ?", self.progress.sent, limit)
        for number, body, checksum in rows:
            if not database.is_intact(body, checksum):
                raise database.damaged(self.path, f"record {number} has changed")
        if self.backlog and not rows:
            raise database.damaged(self.path, "records that were not yet sent have been deleted")
        return [(number, body) for number, body, _ in rows]

    def mark_sent(self, number: int) -> None:
        """Note that the broker has every record up to this one, which makes their short payloads needless."""
        self._write(("UPDATE progress SET sent = ?", number), ("DELETE FROM payloads WHERE number <= ?", number))

    def next_payload(self) -> bytes | None:
        """Return the alert that has waited longest, or else the summary."""
        rows = self._read("SELECT data FROM payloads ORDER BY is_alert DESC, place LIMIT 1")
        return rows[0][0] if rows else None

    def mark_attempt(self, payload: bytes, at: float, *, sent: bool) -> None:
        """Note a use of the slow link. A payload that is not yet sent goes behind the others of its kind."""
        change = "DELETE FROM payloads" if sent else f"UPDATE payloads SET place = {_LAST_PLACE}"
        self._write(("UPDATE progress SET relayed_at = ?", at), (f"{change} WHERE data = ?", payload))

    def _make_room(self) -> bool:
        is_full = shutil.disk_usage(self.path.parent).free < 2 * _RESERVE_BYTES
        return is_full and self._free_space is not None and self._free_space()

    def _read_progress(self) -> Progress:
        return Progress(*self._read("SELECT * FROM progress")[0])

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._lock, database.explained_failures(self.path):
            return self._connection.execute(query, values).fetchall()

    def _write(self, *changes: _Statement) -> None:
        with self._lock:
            while not self._commit(changes):
                pass
            self.progress = self._read_progress()

    def _commit(self, changes: Sequence[_Statement]) -> bool:
        """Return False if the disk was full and is worth another try."""
        try:
            with database.explained_failures(self.path), self._connection:
                for statement, *values in changes:
                    self._connection.execute(statement, values)
        except database.NoRoomError as error:
            if self.failure:
                raise
            if not self._make_room():
                self.failure = error
                self._reserve.unlink(missing_ok=True)
            return False
        return True
