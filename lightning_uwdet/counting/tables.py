"""The rows of a count's CSV files. Times are seconds into the video, and an unknown figure is an empty cell."""

from collections.abc import Iterator
from typing import Any

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.counting.pictures import picture_name
from lightning_uwdet.counting.sightings import DELETED
from lightning_uwdet.counting.store import Record, Rules
from lightning_uwdet.counting.tallying import Tallies
from lightning_uwdet.formats.tables import Row
from lightning_uwdet.survey.results import DeploymentResult, Status, if_known
from lightning_uwdet.survey.tallies import Tally
from lightning_uwdet.video.times import missing_seconds, rounded_seconds

NAMES = ("summary.csv", "windows.csv", "tracks.csv", "crossings.csv", "gaps.csv")

TRACK_COLUMNS = (
    *("deployment", "track", "class", "model_class", "first_time", "last_time", "sightings", "best_score", "picture"),
)
CROSSING_COLUMNS = ("deployment", "line", "direction", "class", "track", "time")
GAP_COLUMNS = ("deployment", "start", "end", "cause")


def summary_rows(result: DeploymentResult) -> list[dict[str, Any]]:
    """Return a row for each class, by column."""
    rows = []
    for entry in result.classes:
        arrival = entry.count.first_arrival
        rows.append(
            {
                "deployment": result.name,
                "class": entry.name,
                "max_n": entry.count.max_n,
                "mean_count": _mean(entry.count.mean_count),
                "max_n_time": rounded_seconds(entry.count.max_n_time),
                "first_arrival": rounded_seconds(arrival),
                "seconds_to_arrival": None if arrival is None else rounded_seconds(max(arrival - result.start, 0.0)),
                "tracks": entry.tracks,
                **{f"crossings_{name}": number for name, number in entry.crossings.items()},
                "status": result.status,
                "start": rounded_seconds(result.start),
                "frames": result.frames,
                "analysed_seconds": rounded_seconds(result.analysed_seconds),
                "missing_seconds": result.missing_seconds,
                "evidence": entry.evidence and f"{result.folder}/{entry.evidence}",
                "problem": result.problem,
            }
        )
    return rows


def window_columns(rules: Rules) -> Row:
    """Return the header of `window_rows`."""
    counts = ("max_n", "mean_count", *(f"crossings_{name}" for name in rules.crossing_names))
    return ("deployment", "start", "end", "class", *counts, "status", "frames", "analysed_seconds", "missing_seconds")


def window_rows(record: Record, rules: Rules, tallies: Tallies) -> Iterator[Row]:
    """Yield a row for each window and class."""
    crossings, no_frames = tallies.crossing_counts(by_window=True), Tally(len(rules.class_names))
    known_gaps = [gap for gap in record.gaps if gap.end is not None]
    for index, start, end in tallies.window_spans():
        tally = tallies.windows.get(index, no_frames)
        missing = missing_seconds(record.gaps, start, end)
        status: Status = "failed" if not tally.frames else "complete" if missing == 0 else "partial"
        analysed = (
            rounded_seconds(end - start - (missing_seconds(known_gaps, start, end) or 0)) if tally.frames else 0.0
        )
        for class_id, count in enumerate(tally.counts()):
            figures = [count.max_n, _mean(count.mean_count)]
            figures += [crossings[index, class_id, name] for name in rules.crossing_names]
            counts = (if_known(figure, status) for figure in figures)
            place = (record.name, rounded_seconds(start), rounded_seconds(end), rules.class_names[class_id])
            yield *place, *counts, status, tally.frames, analysed, missing


def track_rows(record: Record, rules: Rules, tallies: Tallies, tracks: Array, model_classes: Array) -> Iterator[Row]:
    """Yield the inventory: a row for each track that counts."""
    for row in (tracks["class_id"] != DELETED).nonzero()[0]:
        number, _, class_id, first, last = tracks[row].tolist()
        classes = rules.class_names[class_id], rules.class_names[model_classes[row]]
        seen = (
            rounded_seconds(first),
            rounded_seconds(last),
            int(tallies.sightings[row]),
            round(float(tallies.best_scores[row]), 4),
        )
        yield record.name, number, *classes, *seen, picture_name(number, record.stamp)


def crossing_rows(record: Record, rules: Rules, tallies: Tallies) -> Iterator[Row]:
    """Yield a row for each crossing, in order of time."""
    for crossing in sorted(tallies.crossings, key=lambda crossing: crossing.time):
        class_name = rules.class_names[tallies.class_of(crossing)]
        yield record.name, crossing.line, crossing.direction, class_name, crossing.track, rounded_seconds(crossing.time)


def gap_rows(record: Record) -> Iterator[Row]:
    """Yield a row for each stretch that was not analysed."""
    return ((record.name, rounded_seconds(gap.start), rounded_seconds(gap.end), gap.cause) for gap in record.gaps)


def _mean(mean: float | None) -> float | None:
    """Round by significant digits, so that a rare class does not become a zero."""
    return None if mean is None else float(f"{mean:.6g}")
