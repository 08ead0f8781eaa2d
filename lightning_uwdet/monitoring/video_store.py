"""The folder of recorded video, kept within its size."""

import re
import shutil
import threading
import zlib
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

from lightning_uwdet.monitoring.settings import Recording

_UNFINISHED = ".unfinished-"


class VideoStore:
    """Names new files, and deletes the oldest. Any thread may call it.

    A file is hidden until it is whole, so that a sync tool can leave it out. Its name ends in a mark that stands for
    this monitor, and in a serial number, which gives its age whatever the clock did. No other file is ever deleted.

    Args:
        settings: The folder and the limits.
        output: The monitor's own folder, which no other monitor shares.
        site: The monitor's name.
        writers: How many files may be open at once.
    """

    def __init__(self, settings: Recording, output: Path, site: str, writers: int) -> None:
        self.folder = Path(settings.folder).expanduser() if settings.folder else output / "video"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._segment_seconds = settings.segment_seconds
        self._max_bytes, self._keep_free_bytes = 1e9 * settings.max_gb, 1e9 * settings.keep_free_gb
        self._largest_file = self._max_bytes / (4 * writers)
        self._mark = f"uwdet{zlib.crc32(ascii((site, str(output.resolve()))).encode()):08x}"
        self._lock = threading.RLock()
        self._finished: deque[tuple[Path, int]] = deque()
        self._open: dict[Path, int] = {}
        self._total = self._serial = 0
        self._adopt_earlier_files()

    def begin(self, names: tuple[str, ...], suffix: str) -> Path:
        """Return the path for a new file."""
        words = "_".join(re.sub(r"\W+", "-", name.encode()[:60].decode(errors="ignore")) for name in names)
        with self._lock:
            self._serial += 1
            name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}_{words}_{self._mark}-{self._serial}{suffix}"
            path = self.folder / f"{_UNFINISHED}{name}"
            self._open[path] = 0
        return path

    def grow(self, path: Path, size: int) -> None:
        """Make room for an open file to reach `size` bytes, or raise `OSError`."""
        with self._lock:
            extra = size - self._open[path]
            while self._total + extra > self._max_bytes or shutil.disk_usage(self.folder).free < self._keep_free_bytes:
                if not self.delete_oldest():
                    raise OSError("there is no room within max_gb and keep_free_gb")
            self._total += extra
            self._open[path] = size

    def is_complete(self, path: Path, seconds: float) -> bool:
        """Return whether an open file of this duration should give way to the next."""
        return seconds >= self._segment_seconds or self._open[path] >= self._largest_file

    def finish(self, path: Path, *, keep: bool = True) -> None:
        """Show a closed file under its final name, or discard it."""
        with self._lock:
            self._total -= self._open.pop(path, 0)
            if keep and path.exists() and path.stat().st_size:
                self._add(path.rename(path.with_name(path.name.removeprefix(_UNFINISHED))))
            else:
                path.unlink(missing_ok=True)

    def delete_oldest(self) -> bool:
        """Delete one finished file, and return whether there was one."""
        with self._lock:
            if not self._finished:
                return False
            path, size = self._finished[0]
            path.unlink(missing_ok=True)  # a sync tool may have moved it away
            self._finished.popleft()
            self._total -= size
            return True

    def _add(self, path: Path) -> None:
        self._finished.append((path, size := path.stat().st_size))
        self._total += size
        while self._total > self._max_bytes and self.delete_oldest():
            pass

    def _adopt_earlier_files(self) -> None:
        ours = re.compile(rf"({re.escape(_UNFINISHED)})?\d{{8}}T\d{{6}}Z_.*_{self._mark}-(\d+)\.(ts|mkv|mp4)")
        matches = [match for path in self.folder.iterdir() if (match := ours.fullmatch(path.name)) and path.is_file()]
        for match in sorted(matches, key=lambda match: int(match[2])):
            self._serial = int(match[2])
            if match[1]:  # left by a kill, which of these formats only MP4 does not survive
                self.finish(self.folder / match[0], keep=match[3] != "mp4")
            else:
                self._add(self.folder / match[0])
