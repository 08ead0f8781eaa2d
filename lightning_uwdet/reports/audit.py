"""A dataset's audit as text for a terminal, as tables and as an HTML page."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lightning_uwdet.analysis.audit import RARE_IMAGES, RARE_SHARE, REFERENCE_SIDE, SIZE_BOUNDS, Audit, box_sides
from lightning_uwdet.analysis.leaks import Match
from lightning_uwdet.analysis.similarity import COPY_SIMILARITY
from lightning_uwdet.core.arrays import Image
from lightning_uwdet.core.images import read_image
from lightning_uwdet.core.letterbox import scaled_size
from lightning_uwdet.formats.tables import Table, write_csv
from lightning_uwdet.reports.figures import add_legend, render, styled_figure
from lightning_uwdet.reports.page import Page

_PAIRS_SHOWN = 12
_FINDINGS_SHOWN = 50
_CLASSES_PLOTTED = 40
_PICTURE_SIDE = 240


def audit_text(audit: Audit) -> str:
    """Return the tables and conclusions for a terminal."""
    flaws = [f"{flaw.capitalize()}: {count:,}." for flaw, count in audit.findings.flaw_counts().items()]
    lines = [textwrap.fill(line, 110) for line in (*_warnings(audit), *_remarks(audit), *flaws)]
    faults = [f"  {fault}" for fault in audit.findings.faults[:_FINDINGS_SHOWN]]
    parts = [_class_table(audit).text(), _split_table(audit).text(), "\n".join(lines), "\n".join(faults)]
    return "\n\n".join(filter(None, parts))


def write_audit_report(audit: Audit, folder: Path) -> Path:
    """Write `classes.csv` (and `.md`, `.tex`), `leaks.csv`, `findings.csv` and `report.html`, and return the last."""
    _write_tables(audit, folder)
    page = Page("Dataset audit", f"{audit.dataset.path} ({audit.dataset.format.upper()})")
    splits = audit.splits.values()
    page.headline(
        {
            "images": sum(split.images for split in splits),
            "boxes": sum(split.boxes for split in splits),
            "classes": len(audit.dataset.class_names),
            "leaked images": sum(split.leaked for split in splits),
            "flaws": len(audit.findings.flaws),
            "faults": len(audit.findings.faults),
        }
    )
    for warning in _warnings(audit):
        page.warning(warning)
    page.bullets(_remarks(audit))
    page.table(*_split_table(audit))
    page.heading("Classes and boxes")
    page.table(*_class_table(audit))
    _add_plots(page, audit)
    _add_findings(page, audit)
    for name, matches in audit.matches.items():
        _add_matches(page, name, matches)
    page.write(folder / "report.html")
    return folder / "report.html"


def _warnings(audit: Audit) -> list[str]:
    warnings = [
        f"{split.leaked:,} of {split.images:,} {name} images ({split.leaked / split.images:.0%}) are copies of images "
        f"in an earlier split, so scores on {name} overstate the accuracy on new photos. `uwdet split` mends this."
        for name, split in audit.splits.items()
        if split.leaked
    ]
    if faults := audit.findings.faults:
        warnings.append(f"Faults that stop training: {len(faults):,}. Their images are left out of the counts.")
    return warnings


def _remarks(audit: Audit) -> list[str]:
    remarks = []
    if audit.dataset.automatic:
        remarks.append("The dataset names no validation split. The one shown is the one that `fit` sets aside.")
    for name, split in audit.splits.items():
        if name in audit.matches and not split.leaked:
            remarks.append(f"No {name} image is a copy of an image in an earlier split.")
        if related := split.same_source + split.same_clip:
            remarks.append(
                f"Images of {name} that match an earlier split's by name alone, as one photo or clip: {related:,}."
            )
        if absent := [class_name for class_name, count in split.per_class.items() if not count.boxes]:
            remarks.append(f"Classes with no boxes in {name}: {', '.join(absent)}.")
    if audit.rare_classes:
        remarks.append(
            f"Rare classes (under {RARE_IMAGES} images in {next(iter(audit.splits))}, or under {RARE_SHARE:.0%} of the "
            f"commonest class's boxes): {', '.join(audit.rare_classes)}."
        )
    return remarks + [
        f"The classes {first!r} and {second!r} may be one; class_map merges them."
        for first, second in audit.similar_class_names
    ]


def _class_table(audit: Audit) -> Table:
    splits = audit.splits.values()
    header = ["class", *(f"{name} {unit}" for name in audit.splits for unit in ("images", "boxes"))]
    rows = [
        [name, *(count for split in splits for count in (split.per_class[name].images, split.per_class[name].boxes))]
        for name in audit.dataset.class_names
    ]
    total = ["all", *(count for split in splits for count in (split.images, split.boxes))]
    return Table(header, [*rows, total], "An image counts once for each class that it shows.")


def _split_table(audit: Audit) -> Table:
    header = (
        "split",
        "images",
        "backgrounds",
        "small",
        "medium",
        "large",
        "leaked",
        "identical",
        "same source",
        "same clip",
    )
    rows = []
    for name, split in audit.splits.items():
        leaks = (split.leaked, split.identical, split.same_source, split.same_clip)
        counts = (split.images, split.images_without_objects, *split.box_sizes.values())
        rows.append((name, *counts, *(leaks if name in audit.matches else [None] * len(leaks))))
    return Table(
        header,
        rows,
        f"Small and medium boxes have areas under {SIZE_BOUNDS[0]}² and {SIZE_BOUNDS[1]}² pixels on an image scaled to "
        f"{REFERENCE_SIDE}. Leaked images match by content, the identical ones byte for byte. Same source and same "
        "clip count further images that match by name.",
    )


def _write_tables(audit: Audit, folder: Path) -> None:
    _class_table(audit).save(folder / "classes")
    leaks = (
        (name, str(match.held_out.path), str(match.seen.path), match.kind.value, match.change, match.similarity)
        for name, matches in audit.matches.items()
        for match in matches
    )
    write_csv(folder / "leaks.csv", ("split", "image", "matches", "evidence", "change", "similarity"), leaks)
    findings = (
        (severity, str(finding.path), finding.place, str(finding.cause))
        for severity, group in (("fault", audit.findings.faults), ("flaw", audit.findings.flaws))
        for finding in group
    )
    write_csv(folder / "findings.csv", ("severity", "file", "place", "cause"), findings)


def _add_plots(page: Page, audit: Audit) -> None:
    first = next(iter(audit.splits.values()))
    names = sorted(first.per_class, key=lambda name: -first.per_class[name].boxes)[:_CLASSES_PLOTTED]
    thickness = 0.8 / len(audit.splits)
    with styled_figure(6, max(3.8, 0.25 * len(names))) as figure:
        axes = figure.subplots()
        for position, split in enumerate(audit.splits.values()):
            shares = [100 * split.per_class[name].boxes / max(split.boxes, 1) for name in names]
            axes.barh(np.arange(len(names)) - 0.4 + position * thickness, shares, thickness, align="edge")
        axes.set_yticks(range(len(names)), [name[:30] for name in names])
        axes.set(xlabel="Share of the split's boxes (%)", ylim=(max(len(names), 1) - 0.5, -0.5))
        add_legend(figure, axes.containers, list(audit.splits))
        page.figure(render(figure), "The commonest classes. In balanced splits, a class's bars are equally long.")
    with styled_figure() as figure:
        axes = figure.subplots()
        edges = np.geomspace(2, REFERENCE_SIDE, 41)
        for part in audit.dataset.splits.values():
            sides = (box_sides(part).prod(axis=1) ** 0.5).clip(2, REFERENCE_SIDE)
            axes.stairs(100 * np.histogram(sides, edges)[0] / max(len(sides), 1), edges, linewidth=1.4)
        ticks = [4, 8, 16, *SIZE_BOUNDS, 256, REFERENCE_SIDE]
        axes.set(xscale="log", xlabel="Square root of the box's area (pixels)", ylabel="Share of the boxes (%)")
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        add_legend(figure, list(axes.patches), list(audit.splits))
        page.figure(render(figure), f"Box sizes on images scaled to {REFERENCE_SIDE} pixels.")


def _add_findings(page: Page, audit: Audit) -> None:
    if faults := audit.findings.faults:
        page.heading("Faults")
        rows = [(fault.location, fault.cause) for fault in faults[:_FINDINGS_SHOWN]]
        page.table(("where", "cause"), rows, f"findings.csv lists all {len(faults):,}.")
    if flaws := audit.findings.flaws:
        page.heading("Flaws")
        examples = {flaw.cause: flaw.location for flaw in reversed(flaws)}
        counts = [(flaw.value, count, examples[flaw]) for flaw, count in audit.findings.flaw_counts().items()]
        page.table(("flaw", "count", "first"), counts, "These are mended on reading. findings.csv lists them all.")


def _add_matches(page: Page, split: str, matches: Sequence[Match]) -> None:
    by_content = sorted((match for match in matches if match.kind.by_content), key=lambda match: match.similarity or 0)
    by_name = [match for match in matches if not match.kind.by_content]
    weakest = f"The weakest matches, where a mistake would be. The least similarity that counts is {COPY_SIMILARITY}."
    sections = (
        (f"Leaked {split} images", weakest, by_content[:_PAIRS_SHOWN]),
        (None, "A sample of the others.", by_content[_PAIRS_SHOWN:]),
        (f"Images of {split} that match by name", "These do not count as leaked. Judge them by eye.", by_name),
    )
    for heading, explanation, pairs in sections:
        if not pairs:
            continue
        if heading:
            page.heading(heading)
            explanation += f" The {split} image is on the left, and leaks.csv lists every pair."
        page.text(explanation)
        for match in pairs[:: -(-len(pairs) // _PAIRS_SHOWN)]:
            similarity = f"similarity {match.similarity:.2f}" if match.similarity else ""
            evidence = ", ".join(filter(None, (match.kind.capitalize(), match.change, similarity)))
            page.picture(_side_by_side(match), f"{evidence}: {match.held_out.path.name} and {match.seen.path.name}")


def _side_by_side(match: Match) -> Image:
    left, right = (
        read_image(image.path, scaled_size(image.width, image.height, _PICTURE_SIDE))
        for image in (match.held_out, match.seen)
    )
    canvas = np.full((max(len(left), len(right)), 2 * _PICTURE_SIDE + 4, 3), 255, np.uint8)
    canvas[: len(left), _PICTURE_SIDE - left.shape[1] : _PICTURE_SIDE] = left
    canvas[: len(right), _PICTURE_SIDE + 4 :][:, : right.shape[1]] = right
    return canvas
