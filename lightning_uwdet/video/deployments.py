"""Finding video files, and joining those that a camera cut from one recording."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from lightning_uwdet.core.errors import UwdetError, existing_path, unknown_choice
from lightning_uwdet.core.images import list_files

logger = logging.getLogger(__name__)

Join = Literal["chapters", "folder", "none"]
"""Which files make one deployment: a GoPro's chapters, all the videos of a folder, or each file alone."""

VIDEO_SUFFIXES = frozenset(
    {".asf", ".avi", ".dv", ".flv", ".m2t", ".m2ts", ".m4v", ".mkv", ".mod", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}
)

_GOPRO_NAME = re.compile(
    r"(?P<before>.*[\W_]|)(?:GOPR|(?P<series>G[HXP])(?P<chapter>\d\d))(?P<recording>\d{4})(?P<after>[\W_].*|)", re.I
)
_COUNTED_NAME = re.compile(r"(?P<before>\D*)(?P<counter>\d{1,5})")
_CARD_FOLDERS = re.compile(r"(^|/)(DCIM/\d{3}\w{5}|(PRIVATE/)?AVCHD/BDMV/STREAM|PRIVATE/M4ROOT/CLIP)$", re.I)
# Numbers further apart than this are more likely times of day than a counter with files left out.
_MOST_SKIPPED_FILES = 3


@dataclass(frozen=True)
class Deployment:
    """One recording, in one file or several.

    Attributes:
        name: Unique within its source: the first file's path below it, without the suffix, or the folder's path.
        files: The chapters, in order.
        absent: For each chapter that the numbering shows to be missing, the index in `files` of the one that follows
            it, and its name.
    """

    name: str
    files: tuple[Path, ...]
    absent: tuple[tuple[int, str], ...] = ()


class _Place(NamedTuple):
    """A file's place in a numbered series."""

    series: tuple[str, ...]
    number: int


def is_video(path: Path) -> bool:
    """Return whether the file's suffix is that of a supported video. A GoPro's .LRV previews are not videos."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_deployments(source: str | Path, join: Join = "chapters") -> list[Deployment]:
    """Return the deployments in a folder and its subfolders, or the one that a file begins.

    A GoPro's first chapter brings the later ones with it. Any other file stands alone.
    """
    source = existing_path(source, "source")
    if source.is_dir():
        deployments = join_videos(source, filter(is_video, list_files(source)), join)
        if not deployments:
            raise UwdetError(f"source {str(source)!r} holds no videos ({', '.join(sorted(VIDEO_SUFFIXES))}).")
        return deployments
    if join == "folder":
        raise UwdetError(f"join is 'folder', so source must be a folder, such as {str(source.parent)!r}.")
    place = _gopro_place(source)
    if join == "chapters" and place and place.number == 1:
        beside = {path: _gopro_place(path) for path in source.parent.iterdir()}
        chapters = [path for path, other in beside.items() if other and other.series == place.series]
        return join_videos(source.parent, chapters, join)
    return join_videos(source.parent, [source], "none")


def join_videos(root: Path, videos: Iterable[Path], join: Join = "chapters") -> list[Deployment]:
    """Group video files that lie below `root` into deployments."""
    if join not in get_args(Join):
        raise unknown_choice("join", join, get_args(Join))
    groups: dict[object, list[Path]] = defaultdict(list)
    firsts_seen: Counter[object] = Counter()  # a first chapter always begins a deployment
    for path in sorted(videos, key=_recording_order):
        if join == "chapters" and (place := _gopro_place(path)):
            firsts_seen[place.series] += place.number == 1
            groups[place.series, firsts_seen[place.series]].append(path)
        else:
            groups[_folder_name(root, path) if join == "folder" else path].append(path)
    firsts = [files[0].relative_to(root) for files in groups.values()]
    if join == "folder":
        names = [str(folder) or root.resolve().name for folder in groups]
        spares = [str(folder) or f"{root.resolve().name} (top folder)" for folder in groups]
    else:
        names, spares = [path.with_suffix("").as_posix() for path in firsts], [path.as_posix() for path in firsts]
    uses = Counter(name.casefold() for name in names)
    deployments = []
    for name, spare, files in zip(names, spares, groups.values(), strict=True):
        absent = () if join == "none" else _absent_chapters(files)
        deployments.append(Deployment(name if uses[name.casefold()] == 1 else spare, tuple(files), absent))
        if len(files) > 1:
            logger.info("%s joins %s", deployments[-1].name, ", ".join(path.name for path in files))
    return deployments


def _gopro_place(path: Path) -> _Place | None:
    """Count chapters from 1. Older cameras name the first GOPR and the second GP01."""
    match = _GOPRO_NAME.fullmatch(path.stem)
    if match is None:
        return None
    series = (match["series"] or "GP").upper()
    card = _CARD_FOLDERS.sub("", path.parent.as_posix())  # a recording may run on in the card's next folder
    recording = (card, match["before"], match["recording"], series, match["after"], path.suffix.lower())
    return _Place(recording, int(match["chapter"] or 0) + (series == "GP"))


def _counter_place(path: Path) -> _Place | None:
    match = _COUNTED_NAME.fullmatch(path.stem)
    return _Place((match["before"], path.suffix.lower()), int(match["counter"])) if match else None


def _recording_order(path: Path) -> list[str | int]:
    """Sort part2 before part10, and a GoPro's files by recording before chapter."""
    place = _gopro_place(path)
    text = "/".join([*place.series, path.parent.name, str(place.number)]) if place else str(path)
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", text))]


def _folder_name(root: Path, path: Path) -> str:
    """Return the file's folder below `root`, without the folders that a camera makes on its card."""
    return _CARD_FOLDERS.sub("", "/".join(path.parent.relative_to(root).parts))


def _absent_chapters(files: Sequence[Path]) -> tuple[tuple[int, str], ...]:
    absent: list[tuple[int, str]] = []
    previous = None
    for index, path in enumerate(files):
        gopro = _gopro_place(path)
        place = gopro or _counter_place(path)
        expected = previous.number + 1 if place and previous and previous.series == place.series else None
        if gopro:
            absent += [(index, f"chapter {number}") for number in range(expected or 1, gopro.number)]
        elif place and expected and place.number - expected <= _MOST_SKIPPED_FILES:
            absent += [(index, f"file {number}") for number in range(expected, place.number)]
        previous = place
    return tuple(absent)
