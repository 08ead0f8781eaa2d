"""Running the model over one deployment, unless that has been done."""

import logging
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from tqdm import tqdm

from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError
from lightning_uwdet.core.images import write_image
from lightning_uwdet.core.outputs import numbered_folder
from lightning_uwdet.core.pictures import Picture
from lightning_uwdet.counting import store
from lightning_uwdet.counting.names import file_names
from lightning_uwdet.counting.pictures import STAMP_LENGTH, cut_out, picture_name
from lightning_uwdet.counting.sightings import SightingWriter, writing_sightings
from lightning_uwdet.counting.store import Index, Method, Record, VideoFile
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.survey.tracking import CONFIRMATION_SECONDS, Track, Tracker
from lightning_uwdet.video.deployments import Deployment
from lightning_uwdet.video.times import Gap

logger = logging.getLogger(__name__)

_BETTER_SCORE = 0.05  # by which a box must beat a track's picture: each new one costs a frame at full size


@dataclass(frozen=True)
class Job:
    """A deployment, and the stretch of it to count, in seconds. One with no files was expected and not found."""

    deployment: Deployment
    start: float
    duration: float | None


def ensure_record(folder: Path, index: Index, job: Job, detector: Detector) -> tuple[Record, bool]:
    """Return a deployment's record, and whether it is the one that an earlier run left."""
    name, videos = index.folders[job.deployment.name], Path(index.video_folder)
    earlier = store.read_record(folder, name)
    known = {file.path: file for file in earlier.files} if earlier else {}
    paths = [path.absolute().relative_to(videos).as_posix() for path in job.deployment.files]
    files = tuple(store.describe_video(videos, path, known.get(path)) for path in paths)
    content = [file.sha256 for file in files]
    stamp = store.digest(index.method, job.deployment.name, content, job.deployment.absent, job.start, job.duration)
    stamp = stamp[:STAMP_LENGTH]
    if earlier and earlier.frames:
        _check_still_readable(videos, files, known)
    if earlier and earlier.frames and earlier.stamp == stamp and [file.sha256 for file in earlier.files] == content:
        record = replace(earlier, files=files)
        if record != earlier:
            store.write_stored(folder / store.RECORDS / name / store.RECORD, record)
        return record, True

    unfinished = folder / store.RECORDS / ".unfinished"
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    blank = Record(job.deployment.name, stamp, files, job.deployment.absent, job.start)
    record = _watch(job, blank, index.method, detector, unfinished)
    # If the disk dropped out meanwhile, the gaps are not the video's own, and the next run must not keep them.
    record = replace(record, files=tuple(store.describe_video(videos, file.path, file) for file in files))
    store.write_stored(unfinished / store.RECORD, record)
    _make_way(folder, name, earlier)
    # The record comes last, so that a deployment that has one has its pictures too.
    for origin, place in ((unfinished / store.REVIEW, store.REVIEW), (unfinished, store.RECORDS)):
        (folder / place).mkdir(exist_ok=True)
        if origin.exists():
            origin.rename(folder / place / name)
    return record, False


def _check_still_readable(videos: Path, files: Iterable[VideoFile], known: Mapping[str, VideoFile]) -> None:
    """A disk that has dropped out must not turn every finished deployment into a failed one."""
    for file in files:
        if file.sha256 is None and file.path in known and known[file.path].sha256 is not None:
            raise UwdetError(f"{videos / file.path} was counted, and now cannot be read. Restore it, and run again.")


def _make_way(folder: Path, name: str, earlier: Record | None) -> None:
    """Move aside what an earlier count of the deployment left, with any review of it."""
    if earlier and not earlier.frames:
        for place in (store.RECORDS, store.DEPLOYMENTS):
            shutil.rmtree(folder / place / name, ignore_errors=True)
    places = [place for place in (store.RECORDS, store.REVIEW, store.DEPLOYMENTS) if (folder / place / name).exists()]
    if places:
        aside = numbered_folder(folder / store.SUPERSEDED, name)
        for place in places:
            (folder / place / name).rename(aside / place)
        logger.warning("%s was counted again. Its earlier results and review pictures are now in %s", name, aside)


def _watch(job: Job, record: Record, method: Method, detector: Detector, folder: Path) -> Record:
    from lightning_uwdet.video.reading import read_frames

    stop = None if job.duration is None else job.start + job.duration
    with writing_sightings(folder) as writer:
        if not job.deployment.files:
            return replace(
                record, gaps=(Gap(job.start, stop, "the table of deployments lists it, but it has no video"),)
            )
        frames = read_frames(job.deployment, start=job.start, duration=job.duration, rate=method.rate)
        tracker = Tracker(method.score_threshold, rate=frames.rate, max_gap=method.max_gap)
        album = _Album(folder / store.REVIEW, detector.class_names, record.stamp, writer)
        stream = tqdm(detector.stream(frames), record.name, frames.expected_frames, False, unit="frame", disable=None)
        analysed = 0
        for frame, found in stream:
            seen = tracker.update(found, frame.time)
            writer.add_frame(frame.time, frame.number, frame.size, seen)
            album.photograph(frame, seen, tracker.live)
            album.close(tracker.ended)
            analysed += 1
        album.close(list(tracker.live.values()))
    if analysed and not album.tracks and (analysed < 2 or frames.analysed_seconds < 2 * CONFIRMATION_SECONDS):
        end = None if any(gap.end is None for gap in frames.gaps) else stop
        return replace(record, gaps=(Gap(job.start, end, "too little can be read to confirm any track"),))
    return replace(
        record,
        rate=frames.rate,
        frames=analysed,
        tracks=album.tracks,
        analysed_seconds=frames.analysed_seconds,
        gaps=tuple(frames.gaps),
    )


class _Album:
    """Holds the best picture of each live track, and files it under the track's class when the track ends."""

    def __init__(self, folder: Path, class_names: list[str], stamp: str, writer: SightingWriter) -> None:
        self.tracks = 0
        self._class_folders = [folder / name for name in file_names(class_names)]
        self._stamp, self._writer = stamp, writer
        self._best: dict[int, tuple[float, Image]] = {}

    def photograph(self, frame: Picture, seen: Detections, live: dict[int, Track]) -> None:
        assert seen.track_ids is not None and seen.scores is not None
        pixels = None
        for row, (track_id, score) in enumerate(zip(seen.track_ids.tolist(), seen.scores.tolist(), strict=True)):
            best = self._best.get(track_id)
            if live[track_id].number is not None and (best is None or score > best[0] + _BETTER_SCORE):
                pixels = frame.pixels() if pixels is None else pixels
                self._best[track_id] = (score, cut_out(pixels, seen.xyxy[row]))

    def close(self, ended: list[Track]) -> None:
        for track in ended:
            if track.number is None:
                continue
            if not self.tracks:  # every class has its folder, so that there is somewhere to move a picture to
                for folder in self._class_folders:
                    folder.mkdir(parents=True)
            path = self._class_folders[track.class_id] / picture_name(track.number, self._stamp)
            write_image(path, self._best.pop(track.id)[1])
            self._writer.add_track(track)
            self.tracks += 1
