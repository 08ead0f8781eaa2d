"""The monitor's SQLite file: its tables, and how it is created and opened without risk to what it holds."""

import errno
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.outputs import replace_atomically

FILE_NAME = "records.sqlite"
FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"UWDM")
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE records (number INTEGER PRIMARY KEY, body TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE payloads (
    subject TEXT PRIMARY KEY, is_alert INTEGER NOT NULL, place INTEGER NOT NULL, number INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE progress (stored INTEGER NOT NULL, sent INTEGER NOT NULL, covered_until_ms INTEGER, relayed_at REAL);
INSERT INTO progress VALUES (0, 0, NULL, NULL);
"""


class NoRoomError(UwdetError):
    """The disk did not take a write."""


def damaged(path: Path, detail: object) -> UwdetError:
    """Build the error for a database that cannot be trusted."""
    return UwdetError(
        f"{path} is damaged ({detail}), and has been left as it is. `uwdet records --source {path.parent}` exports "
        "what can still be read. To carry on, move that folder aside and start the monitor again."
    )


@contextmanager
def explained_failures(path: Path) -> Iterator[None]:
    """Turn SQLite's errors, and a full disk, into messages that say what to do."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(path, error) from error
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_full or code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise NoRoomError(
                f"cannot write {path}: the disk is full or failing ({error}). The stored records are safe. "
                "Free some space and start the monitor again."
            ) from error
        raise UwdetError(f"cannot use {path}: {error}.") from error


def is_intact(body: object, checksum: object) -> bool:
    """Return whether a row holds the text that was stored. SQLite checks its own structure, but not that."""
    return isinstance(body, bytes) and zlib.crc32(body) == checksum


def open_to_read(path: Path) -> sqlite3.Connection:
    """Open a database without changing it, beside a running monitor too."""
    if not path.stat().st_size:  # merely opening it would make SQLite delete the log beside it
        raise damaged(path, "it is empty")
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    connection.text_factory = bytes
    try:
        connection.execute("PRAGMA writable_schema = ON")  # or SQLite refuses all of a file that is cut short
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if application != _APPLICATION_ID:
            raise damaged(path, "it is not the monitor's")
        if version != FORMAT_VERSION:
            raise UwdetError(
                f"{path} has format version {version}, and this release reads version {FORMAT_VERSION}. "
                "Upgrade lightning-uwdet."
            )
    except BaseException:
        connection.close()
        raise
    return connection


def open_to_write(path: Path) -> sqlite3.Connection:
    """Open a sound database, or create one. A commit is on the disk when it returns."""
    if not path.exists():
        # Created whole, so that an empty file is always a damaged one.
        with closing(sqlite3.connect(":memory:")) as blank, replace_atomically(path) as file:
            blank.executescript(_SCHEMA)
            file.write(blank.serialize())
    with closing(open_to_read(path)) as reader:
        (verdict,) = reader.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != b"ok":
        raise damaged(path, verdict.decode().splitlines()[-1])
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.text_factory = bytes
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 100;")
    return connection
