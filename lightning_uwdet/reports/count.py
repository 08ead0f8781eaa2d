"""The pages of a count: one over all the deployments, and one for each."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from lightning_uwdet.core.images import decode_image
from lightning_uwdet.core.letterbox import resize, scaled_size
from lightning_uwdet.formats.tables import Row, clock_time
from lightning_uwdet.reports.count_timeline import TIMELINE
from lightning_uwdet.reports.page import Link, Page
from lightning_uwdet.survey.results import ClassResult, DeploymentResult

REPORT = "report.html"

_MOST_SHOWN_IN_FULL = 4
_MOST_GAPS = 20
_WIDE_PICTURE, _SMALL_PICTURE = 1120, 640


def write_count_report(output: Path, results: Sequence[DeploymentResult], method: str, *, reviewed: bool) -> None:
    """Write the overview. A few deployments are shown in full; more are a row each, linked to their own pages."""
    page = Page("Reviewed counts" if reviewed else "Counts, not reviewed", method)
    incomplete = [result for result in results if result.status != "complete"]
    if len(results) > 1:
        hours = _duration(sum(result.analysed_seconds for result in results))
        page.headline({"deployments": len(results), "not complete": len(incomplete), "analysed": hours})
        if incomplete:
            page.warning(f"Video is missing from {len(incomplete)} of the deployments. They come first in the table.")
        _add_classes(page, output, results)
        page.heading("Deployments")
        page.table(
            ("Deployment", "Status", "Analysed", "Missing", "MaxN"),
            map(_deployment_row, sorted(results, key=lambda result: result.status == "complete")),
            "Each name leads to the deployment's timeline and evidence.",
        )
    if len(results) <= _MOST_SHOWN_IN_FULL:
        for result in results:
            page.heading(result.name)
            _add_deployment(page, output, result)
    page.write(output / REPORT)


def write_deployment_report(output: Path, result: DeploymentResult, method: str) -> None:
    """Write one deployment's page, from its timeline and evidence frames."""
    page = Page(result.name, method)
    _add_deployment(page, output, result)
    page.write(output / result.folder / REPORT)


def _add_classes(page: Page, output: Path, results: Sequence[DeploymentResult]) -> None:
    complete = [result for result in results if result.status == "complete"]
    rows: list[Row] = []
    highest = []
    for class_id, entry in enumerate(results[0].classes):
        max_ns = [result.classes[class_id].count.max_n or 0 for result in complete]
        best = max(results, key=lambda result: result.classes[class_id].count.max_n or 0)
        top = best.classes[class_id].count.max_n
        present = f"{sum(map(bool, max_ns))} of {len(complete)}" if complete else None
        rows.append(
            (
                entry.name,
                present,
                fmean(max_ns) if complete else None,
                top or (0 if complete else None),
                _link(best) if top else None,
            )
        )
        highest.append((best, best.classes[class_id]))
    page.heading("Classes")
    page.table(
        ("Class", "Present in", "Mean MaxN", "Highest MaxN", "Where"),
        rows,
        "Presence and the mean are over the complete deployments alone.",
    )
    if len(results) > _MOST_SHOWN_IN_FULL:
        for result, entry in highest:
            _add_evidence(page, output, result, entry, wide=False)


def _deployment_row(result: DeploymentResult) -> Row:
    seen = sorted((entry for entry in result.classes if entry.count.max_n), key=lambda entry: -(entry.count.max_n or 0))
    max_ns = ", ".join(f"{entry.name} {entry.count.max_n}" for entry in seen)
    if result.status == "complete":
        max_ns = max_ns or "0 of every class"
    else:
        max_ns = f"at least: {max_ns}" if seen else "unknown"
    return _link(result), result.status, _duration(result.analysed_seconds), _duration(result.missing_seconds), max_ns


def _add_deployment(page: Page, output: Path, result: DeploymentResult) -> None:
    analysed, missing = _duration(result.analysed_seconds), _duration(result.missing_seconds)
    page.headline({"status": result.status, "analysed": analysed, "missing": missing, "frames": result.frames})
    if result.status == "failed":
        page.warning("No video could be analysed, so nothing is known. This is not an absence.")
    elif result.status == "partial":
        page.warning("Video is missing. The figures are of the rest, and a class that was not seen is unknown (-).")
    if result.gaps:
        more = len(result.gaps) - _MOST_GAPS
        page.bullets([*map(str, result.gaps[:_MOST_GAPS]), *[f"{more} more are in gaps.csv."] * (more > 0)])
    if result.status == "failed":
        return
    if result.deleted or result.moved:
        page.text(f"Tracks that the review deleted: {result.deleted}. Moved to another class: {result.moved}.")
    crossings = [" ".join(name.rsplit("_", 1)) for name in result.classes[0].crossings]
    page.table(
        ("Class", "MaxN", "At", "MeanCount", "First arrival", "Tracks", *crossings),
        map(_class_row, result.classes),
        f"Times are in the video; counting began at {clock_time(result.start, 1)}. An animal that leaves and returns "
        "has several tracks, so tracks are not individuals.",
    )
    page.figure(
        (output / result.folder / TIMELINE).read_bytes(),
        "The most in one frame over time, each class scaled to its MaxN, which the arrow marks."
        + " Hatched video is missing, not empty." * bool(result.gaps),
        wide=True,
    )
    if result.evidence_problem:
        page.warning(f"Some evidence frames could not be made: {result.evidence_problem}")
    for entry in result.classes:
        _add_evidence(page, output, result, entry, wide=sum(bool(other.evidence) for other in result.classes) <= 3)


def _class_row(entry: ClassResult) -> Row:
    count = entry.count
    peak, arrival = (None if time is None else clock_time(time, 1) for time in (count.max_n_time, count.first_arrival))
    mean = None if count.mean_count is None else f"{count.mean_count:.4g}"
    return entry.name, count.max_n, peak, mean, arrival, entry.tracks, *entry.crossings.values()


def _add_evidence(page: Page, output: Path, result: DeploymentResult, entry: ClassResult, *, wide: bool) -> None:
    if entry.evidence is None or entry.count.max_n_time is None:
        return
    path, long_side = output / result.folder / entry.evidence, _WIDE_PICTURE if wide else _SMALL_PICTURE
    image, size = decode_image(path.read_bytes(), path, (long_side, 1))
    caption = f"{entry.name}: MaxN {entry.count.max_n} in {result.name}, at {clock_time(entry.count.max_n_time, 2)}"
    page.picture(resize(image, scaled_size(*size, min(long_side, max(size)))), caption, wide=wide)


def _link(result: DeploymentResult) -> Link:
    return Link(result.name, f"{result.folder}/{REPORT}")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return f"{seconds:.3g} s" if seconds < 60 else clock_time(seconds, 0)
