"""A count's folder: what it remembers, so that it can resume and be recounted without the model.

count.json               the settings and the list of deployments
records/NAME/            what the model saw in a deployment; it appears whole or not at all
review/NAME/CLASS/       a picture of each track, which from then on belongs to the analyst
deployments/NAME/        a deployment's results
superseded/NAME-N/       those three folders of a deployment that was counted again
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock, Timeout

from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.outputs import replace_atomically
from lightning_uwdet.formats.global_archive import Taxon
from lightning_uwdet.survey.crossings import Line
from lightning_uwdet.video.times import Gap

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
INDEX, RECORD = "count.json", "record.json"
RECORDS, REVIEW, DEPLOYMENTS, SUPERSEDED = "records", "review", "deployments", "superseded"

_SLOW_TO_READ_BYTES = 10**9

Stored = TypeVar("Stored")


class Method(msgspec.Struct, frozen=True):
    """The settings that decide which tracks there are, by the names of their flags. `model` is a digest."""

    model: str
    score_threshold: float
    image_size: int
    rate: float | None
    max_gap: float
    start: float
    duration: float | None
    join: str


class Rules(msgspec.Struct, frozen=True):
    """The settings that turn tracks into counts, and so can change without the model.

    Attributes:
        class_names: The model's, and then those that a review has added.
        window: Seconds.
        lines: Those whose crossings are counted.
        max_missing: The seconds that a complete deployment may lack.
        taxa: By class; None for one that GlobalArchive is not told of. Empty if there is no table.
        campaign: GlobalArchive's id.
    """

    class_names: tuple[str, ...]
    window: float
    lines: tuple[Line, ...]
    max_missing: float
    taxa: dict[str, Taxon | None]
    campaign: str

    @property
    def crossing_names(self) -> list[str]:
        """`LINE_DIRECTION`, for each way over each line."""
        return [f"{line.name}_{direction}" for line in self.lines for direction in line.directions]

    @property
    def distinct_taxa(self) -> list[Taxon]:
        """The taxa of the classes, each once."""
        return list(dict.fromkeys(filter(None, map(self.taxa.get, self.class_names))))


class Index(msgspec.Struct, frozen=True):
    """A whole count.

    Attributes:
        model_name: The model's file, without its folder.
        is_calibrated: Whether the threshold is the one that `calibrate` found.
        video_folder: What the deployments' files are relative to.
        method: How the tracks were found.
        rules: How they are counted.
        folders: By the deployment's name.
        format_version: The version of this layout and of the folder's.
    """

    model_name: str
    is_calibrated: bool
    video_folder: str
    method: Method
    rules: Rules
    folders: dict[str, str]
    format_version: int = FORMAT_VERSION


class VideoFile(msgspec.Struct, frozen=True):
    """A file as it was when it was counted.

    Attributes:
        path: Relative to the video folder.
        status: Its size and its times of change. While they stay the same, it is not read again.
        sha256: None if it could not be read.
    """

    path: str
    status: tuple[int, ...]
    sha256: str | None


class Record(msgspec.Struct, frozen=True):
    """What was analysed of one deployment.

    Attributes:
        name: The deployment.
        stamp: A digest of all that its tracks depend on. It ties the pictures to them.
        files: The chapters.
        absent: As in `Deployment`.
        start: Seconds into the video.
        rate: The annotation rate.
        frames: How many were analysed.
        tracks: How many were confirmed.
        analysed_seconds: The video that the frames stand for.
        gaps: What is missing.
    """

    name: str
    stamp: str
    files: tuple[VideoFile, ...]
    absent: tuple[tuple[int, str], ...]
    start: float
    rate: float = 1.0
    frames: int = 0
    tracks: int = 0
    analysed_seconds: float = 0.0
    gaps: tuple[Gap, ...] = ()

    @property
    def end(self) -> float:
        """How far into the video the account reaches."""
        return self.start + self.analysed_seconds + sum(gap.end - gap.start for gap in self.gaps if gap.end is not None)


def describe_video(folder: Path, path: str, known: VideoFile | None = None) -> VideoFile:
    """Return a file's present state. It is read through unless it is plainly the `known` one."""
    try:
        stat = (folder / path).stat()
        status = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if known is not None and known.status == status:
            return known
        if stat.st_size > _SLOW_TO_READ_BYTES:
            logger.info("Taking the checksum of %s (%.1f GB)", path, stat.st_size / 10**9)
        return VideoFile(path, status, file_digest(folder / path))
    except OSError:
        return VideoFile(path, (), None)


def file_digest(path: Path) -> str:
    """Return a file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*values: Any) -> str:
    """Return a SHA-256 of plain values and records."""
    return hashlib.sha256(json.dumps(msgspec.to_builtins(values)).encode()).hexdigest()


def read_index(folder: Path) -> Index | None:
    """Return the folder's index, if it has one."""
    stored = read_stored(folder / INDEX, dict)
    if stored is not None and stored.get("format_version") != FORMAT_VERSION:
        raise UwdetError(
            f"{folder / INDEX} has format version {stored.get('format_version')}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade lightning-uwdet."
        )
    index = read_stored(folder / INDEX, Index)
    if index is not None and any(Path(name).name != name or name == ".." for name in index.folders.values()):
        raise UwdetError(f"{folder / INDEX} is damaged: it names a folder outside the count.")
    return index


def read_record(folder: Path, deployment_folder: str) -> Record | None:
    """Return a deployment's record, if it is finished."""
    return read_stored(folder / RECORDS / deployment_folder / RECORD, Record)


def read_stored(path: Path, kind: type[Stored]) -> Stored | None:
    """Return what `write_stored` wrote, or None if there is no such file."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise UwdetError(f"{path} is damaged: {error}.") from error


def write_stored(path: Path, value: Any) -> None:
    """Replace a JSON file. Unlike msgspec's, the standard encoder takes file names that are not valid UTF-8."""
    with replace_atomically(path) as file:
        file.write(json.dumps(msgspec.to_builtins(value), indent=1).encode())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep any other `count` or `review` out of the folder."""
    try:
        held = FileLock(folder / ".count.lock", timeout=0).acquire()
    except Timeout:
        raise UwdetError(f"another count or review is running in {str(folder)!r}. Wait for it to end.") from None
    with held:
        yield
