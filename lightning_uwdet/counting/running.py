"""The `count` verb."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec.structs import asdict
from msgspec.structs import replace as replace_fields

from lightning_uwdet.core.errors import UwdetError, check_range, existing_path
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.counting import store
from lightning_uwdet.counting.deployment_outputs import write_deployment
from lightning_uwdet.counting.names import file_names
from lightning_uwdet.counting.outputs import GLOBAL_ARCHIVE, Counts, write_outputs
from lightning_uwdet.counting.store import Index, Method, Rules
from lightning_uwdet.counting.user_tables import read_jobs, read_taxa, taxa_of_classes
from lightning_uwdet.counting.watching import Job, ensure_record
from lightning_uwdet.formats.global_archive import archive_files
from lightning_uwdet.loading import load, model_files
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.survey.crossings import Line
from lightning_uwdet.survey.tracking import MAX_GAP, counting_threshold, weak_threshold
from lightning_uwdet.video.deployments import Join, find_deployments
from lightning_uwdet.video.times import Window, to_seconds

logger = logging.getLogger(__name__)

_MOST_IN_A_FRAME = 1000  # a model's usual limit of 300 would be a ceiling on MaxN that schools reach
_LONGEST_DURATION = 366 * 24 * 3600


def count(
    model: str | Path,
    source: str | Path,
    output: str | Path | None = None,
    *,
    rate: float | None = 5.0,
    start: str | float = 0.0,
    duration: str | float | None = None,
    deployments: str | Path | None = None,
    join: Join = "chapters",
    window: str | float = 60.0,
    lines: dict[str, tuple[float, float, float, float]] | None = None,
    taxa: str | Path | None = None,
    campaign: str | None = None,
    max_missing: str | float = 0.0,
    score_threshold: float | None = None,
    max_gap: float = MAX_GAP,
    image_size: int | None = None,
    device: str | None = None,
) -> Counts:
    """Count what is in videos: MaxN, MeanCount, first arrival and line crossings, for each deployment and class.

    Args:
        model: A checkpoint or an export.
        source: A video, or a folder that is searched with its subfolders.
        output: A new or empty folder, or that of a count to resume. By default `runs/count-N`.
        rate: Frames a second to analyse; null is every frame.
        start: When counting begins: seconds into the video, or a time such as `2:30`.
        duration: How long it lasts, such as `60min`. By default, to the video's end.
        deployments: A CSV table of each `deployment` with its own `start`, and optionally its `duration`.
        join: Which files make one deployment: a GoPro's `chapters`, all those of a `folder`, or `none`.
        window: The length of the windows in `windows.csv`.
        lines: Lines to count crossings of, each x1, y1, x2, y2 in fractions of the frame: `{gate: [0.5, 0, 0.5, 1]}`.
        taxa: A CSV table of each `class` with its `family`, `genus` and `species`, for GlobalArchive's tables.
        campaign: GlobalArchive's id for them. By default the source's name.
        max_missing: How much video a deployment may lack and still be complete.
        score_threshold: The score from which a box counts. By default the one from `calibrate`, or else the model's.
        max_gap: The seconds for which an object may be out of sight and keep its track.
        image_size: The long side to which frames are scaled. By default the model's.
        device: Such as `cpu` or `cuda:1`. By default a GPU where there is one.
    """
    check_range("max_gap", max_gap, 0, 3600)
    check_range("score_threshold", 1 if score_threshold is None else score_threshold, 0.01, 1)
    check_range("window", window := to_seconds("window", window), max(1, 1 / (rate or 1)))
    first = Window.parse(start, duration, rate).start
    length = None if duration is None else to_seconds("duration", duration)
    source = existing_path(source, "source").absolute()
    jobs = _jobs(source, join, first, length, deployments)
    counted_lines = tuple(Line(" ".join(str(name).split()), ends) for name, ends in (lines or {}).items())
    listed_taxa = {} if taxa is None else read_taxa(taxa)
    if campaign is not None and taxa is None:
        raise UwdetError("campaign names GlobalArchive's tables, which also need --taxa.")

    loaded = load(model, image_size=image_size, device=device)
    card, threshold = loaded.card, counting_threshold(loaded.card, score_threshold)
    limits = replace(card, score_threshold=weak_threshold(threshold), max_detections=_MOST_IN_A_FRAME)
    model_digest = store.digest([store.file_digest(file) for file in model_files(model)])
    index = Index(
        model_name=Path(model).name,
        is_calibrated=threshold == card.count_threshold,
        video_folder=str(source if source.is_dir() else source.parent),
        method=Method(
            model_digest, threshold, card.image_size, rate and float(rate), float(max_gap), first, length, join
        ),
        rules=Rules(
            card.class_names,
            window,
            counted_lines,
            to_seconds("max_missing", max_missing),
            listed_taxa and taxa_of_classes(listed_taxa, card.class_names),
            file_names([campaign or (source.resolve().name if source.is_dir() else source.stem)])[0],
        ),
        folders={},
    )
    folder = _open_folder(output)
    with store.locked(folder):
        return _count_all(folder, _take_over(folder, index, jobs), jobs, Detector(loaded.backend, limits))


def _jobs(source: Path, join: Join, start: float, duration: float | None, table: str | Path | None) -> list[Job]:
    found = find_deployments(source, join)
    if table is None:
        jobs = [Job(deployment, start, duration) for deployment in found]
    elif start:
        raise UwdetError("give either --start or a table of deployments, which has each one's start.")
    else:
        jobs = read_jobs(table, found, duration, expect_all=source.is_dir())
    for job in jobs:
        check_range(f"the duration of {job.deployment.name}, in seconds,", job.duration or 0, 0, _LONGEST_DURATION)
    return jobs


def _open_folder(output: str | Path | None) -> Path:
    """Return the folder of an earlier count, even one that was killed before it had its index, or else a new one."""
    if output is not None:
        folder = Path(output).expanduser()
        names = [entry.name for entry in folder.glob("*")]
        if store.INDEX in names or (names and all(name.startswith(".count.") for name in names)):
            return folder
    return output_folder(output, "count")


def _take_over(folder: Path, index: Index, jobs: Sequence[Job]) -> Index:
    """Check that an earlier count in the folder is this one, give each deployment a folder, and store the index."""
    earlier, folders = store.read_index(folder), {}
    if earlier is not None:
        finished = [name for name, place in earlier.folders.items() if _has_frames(folder, place)]
        old, new = asdict(earlier.method), asdict(index.method)
        changes = [
            "another model" if key == "model" else f"{key} {old[key]}, not {new[key]}"
            for key in old
            if old[key] != new[key]
        ]
        if finished and changes:
            raise UwdetError(f"{str(folder)!r} was counted with {'; '.join(changes)}. Name a new --output.")
        if gone := sorted(set(finished) - {job.deployment.name for job in jobs if job.deployment.files}):
            raise UwdetError(
                f"{str(folder)!r} holds the count of {gone[0]!r}, whose video is not in this source. Put the video "
                "back, or name a new --output."
            )
        folders = earlier.folders
        for stale in archive_files(folder / GLOBAL_ARCHIVE, *file_names([earlier.rules.campaign])):
            stale.unlink(missing_ok=True)
    names = [job.deployment.name for job in jobs]
    added = [name for name in names if name not in folders]
    folders = folders | dict(zip(added, file_names(added, folders.values()), strict=True))
    index = replace_fields(index, folders={name: folders[name] for name in names})
    store.write_stored(folder / store.INDEX, index)
    return index


def _has_frames(folder: Path, deployment_folder: str) -> bool:
    record = store.read_record(folder, deployment_folder)
    return record is not None and record.frames > 0


def _count_all(folder: Path, index: Index, jobs: Sequence[Job], detector: Detector) -> Counts:
    logger.info("Counting into %s. If this is stopped, run it again with that --output to resume.", folder)
    results, resumed = [], []
    for position, job in enumerate(jobs, 1):
        record, is_earlier = ensure_record(folder, index, job, detector)
        result = write_deployment(folder, folder, index, record)
        results.append(result)
        resumed += [record.name] * is_earlier
        outcome = ", ".join(filter(None, (result.status, "counted earlier" * is_earlier, result.problem)))
        level = logging.WARNING if result.gaps else logging.INFO
        logger.log(level, "[%d/%d] %s: %s", position, len(jobs), record.name, outcome)
    counts = Counts(folder, tuple(results), tuple(resumed))
    write_outputs(counts, index, reviewed=False)
    return counts
