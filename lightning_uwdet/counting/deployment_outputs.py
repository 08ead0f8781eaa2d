"""One deployment's results and files, made from its record without the model."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from lightning_uwdet.core.arrays import Array
from lightning_uwdet.core.version import VERSION
from lightning_uwdet.counting import store, tables
from lightning_uwdet.counting.evidence import add_evidence
from lightning_uwdet.counting.sightings import DELETED, read_stretches, read_tracks
from lightning_uwdet.counting.store import Index, Record, Rules
from lightning_uwdet.counting.tallying import Tallies
from lightning_uwdet.formats.mot import write_mot_rows
from lightning_uwdet.formats.tables import open_table, write_csv
from lightning_uwdet.formats.viame import ViameWriter
from lightning_uwdet.reports.count import write_deployment_report
from lightning_uwdet.reports.count_timeline import TIMELINE, write_timeline
from lightning_uwdet.survey.results import ClassResult, DeploymentResult, Status, if_known
from lightning_uwdet.video.times import missing_seconds

_FINISHED = "results.json"


class _Finished(msgspec.Struct):
    """Written last. `key` is a digest of all that the `files` beside it depend on."""

    key: str
    result: DeploymentResult
    files: list[str]


def write_deployment(
    counts: Path, output: Path, index: Index, record: Record, verdicts: Mapping[int, int] | None = None
) -> DeploymentResult:
    """Write a deployment's results, or take those that the count already has, if they still hold.

    Args:
        counts: The count's folder.
        output: The folder of results: the same one, or a review's.
        index: The settings.
        record: The deployment.
        verdicts: From a review, the class id of each track that is kept.
    """
    name, rules = index.folders[record.name], index.rules
    stored, unreviewed = counts / store.RECORDS / name, counts / store.DEPLOYMENTS / name
    folder = output / store.DEPLOYMENTS / name
    tracks = read_tracks(stored, record)
    model_classes = tracks["class_id"].copy()
    if verdicts is not None:
        tracks["class_id"] = [verdicts.get(number, DELETED) for number in tracks["number"].tolist()]
    key = store.digest(VERSION, record.stamp, record.gaps, rules, hashlib.sha256(tracks.tobytes()).hexdigest())
    earlier = store.read_stored(unreviewed / _FINISHED, _Finished)
    if earlier and earlier.key == key and all((unreviewed / file).is_file() for file in earlier.files):
        if folder != unreviewed:
            shutil.copytree(unreviewed, folder)
        return earlier.result

    folder.mkdir(parents=True, exist_ok=True)
    (folder / _FINISHED).unlink(missing_ok=True)
    tallies = _tally_and_write_boxes(stored, folder, record, rules, tracks)
    result = _result(record, rules, tallies, tracks, model_classes, f"{store.DEPLOYMENTS}/{name}")
    drawn = (
        [(entry, unreviewed / entry.evidence) for entry in earlier.result.classes if entry.evidence] if earlier else []
    )
    result = add_evidence(folder, result, tallies.max_n_boxes, record, Path(index.video_folder), drawn)
    summary = tables.summary_rows(result)
    contents = (
        (list(summary[0]), [list(row.values()) for row in summary]),
        (tables.window_columns(rules), tables.window_rows(record, rules, tallies)),
        (tables.TRACK_COLUMNS, tables.track_rows(record, rules, tallies, tracks, model_classes)),
        (tables.CROSSING_COLUMNS, tables.crossing_rows(record, rules, tallies)),
        (tables.GAP_COLUMNS, tables.gap_rows(record)),
    )
    for table, (header, rows) in zip(tables.NAMES, contents, strict=True):
        write_csv(folder / table, header, rows)
    if record.frames:
        write_timeline(folder / TIMELINE, result, tallies.timeline, tallies.step, record.end)
    write_deployment_report(output, result, describe_method(index))
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    store.write_stored(folder / _FINISHED, _Finished("" if result.evidence_problem else key, result, files))
    return result


def describe_method(index: Index) -> str:
    """Return the sentence that tells a report's reader how the counts were made."""
    method = index.method
    frames = f"up to {method.rate:g} frames a second" if method.rate else "every frame"
    threshold = f"{'its calibrated' if index.is_calibrated else 'an uncalibrated'} threshold"
    return (
        f"{index.model_name} (digest {method.model[:12]}) at {method.image_size} pixels, on {frames}, with "
        f"{threshold} of {method.score_threshold:.3g}."
    )


def _tally_and_write_boxes(stored: Path, folder: Path, record: Record, rules: Rules, tracks: Array) -> Tallies:
    tallies = Tallies(record, rules, tracks)
    if not record.frames:  # a file with no rows would say that nothing was there
        return tallies
    with (
        ViameWriter(folder / "viame.csv", rules.class_names, record.rate) as viame,
        open_table(folder / "mot.txt") as mot,
    ):
        for stretch in read_stretches(stored, record, tracks):
            tallies.add(stretch)
            write_mot_rows(mot, stretch.frames["number"][stretch.frame_rows], stretch.boxes)
            edges = pairwise(np.searchsorted(stretch.frame_rows, np.arange(len(stretch.frames) + 1)).tolist())
            for (time, number), (first, end) in zip(stretch.frames[["time", "number"]].tolist(), edges, strict=True):
                if first < end:
                    viame.write(number, time, stretch.boxes[first:end])
    return tallies


def _result(
    record: Record, rules: Rules, tallies: Tallies, tracks: Array, model_classes: Array, folder: str
) -> DeploymentResult:
    missing = missing_seconds(record.gaps)
    is_whole = missing is not None and missing <= rules.max_missing
    status: Status = "failed" if not record.frames else "complete" if is_whole else "partial"
    crossings, classes = tallies.crossing_counts(), []
    for class_id, count in enumerate(tallies.whole.counts()):
        at_max_n = tallies.max_n_boxes[class_id].track_ids if count.max_n else None
        classes.append(
            ClassResult(
                rules.class_names[class_id],
                replace(count, max_n=if_known(count.max_n, status), mean_count=if_known(count.mean_count, status)),
                if_known(int((tracks["class_id"] == class_id).sum()), status),
                {name: if_known(crossings[0, class_id, name], status) for name in rules.crossing_names},
                () if at_max_n is None else tuple(sorted(at_max_n.tolist())),
            )
        )
    deleted = tracks["class_id"] == DELETED
    return DeploymentResult(
        record.name,
        folder,
        status,
        record.start,
        record.frames,
        record.analysed_seconds,
        missing,
        record.gaps,
        tuple(classes),
        tuple(if_known(max_n, status) for max_n in tallies.taxon_max_n.tolist()),
        deleted=int(deleted.sum()),
        moved=int((~deleted & (tracks["class_id"] != model_classes)).sum()),
    )
