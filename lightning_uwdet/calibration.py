"""The `calibrate` verb: a new model whose card holds the threshold at which counts are unbiased."""

import json
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lightning_uwdet.analysis.calibration import Calibration, Counts, Sweep, Trial, count_errors, sweep, zero_crossing
from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.analysis.leaks import leaked_images
from lightning_uwdet.analysis.matching import find_overlaps, match
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.core.split import Split
from lightning_uwdet.formats.class_maps import mapped_names, match_classes
from lightning_uwdet.formats.datasets import Dataset
from lightning_uwdet.loading import load, require_checkpoint
from lightning_uwdet.reports.calibration import write_calibration_report
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.runtime.selection import MAP_SCORE_THRESHOLD
from lightning_uwdet.runtime.splits import detect_split

_MOST_THRESHOLDS = 200
_WIDEST, _PAPERS_RANGE = (0.05, 0.95), (0.1, 0.6)


@dataclass(frozen=True)
class CalibratedModel:
    """What `calibrate` did.

    Attributes:
        output: The folder of the report.
        model: The new model; None if the swept range holds no threshold.
        calibration: The sweep, the threshold and its errors.
    """

    output: Path
    model: Path | None
    calibration: Calibration

    @property
    def threshold(self) -> float | None:
        """The counting threshold."""
        return self.calibration.threshold

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values."""
        return {"output": str(self.output), "model": self.model and str(self.model)} | self.calibration.to_dict()


def calibrate(
    model: str | Path,
    data: str | Path,
    output: str | Path | None = None,
    *,
    low: float | None = None,
    high: float | None = None,
    step: float = 0.05,
    method: Literal["exact", "quadratic"] = "exact",
    unseen: bool = True,
    class_map: dict[str, str | None] | None = None,
    skip_faulty: bool = False,
    device: str | None = None,
) -> CalibratedModel:
    """Fit the counting threshold on the validation split, try it on the test split, and write a model that has it.

    Args:
        model: A `.ckpt` or an Ultralytics `.pt`, which is left as it is.
        data: The labelled dataset.
        output: A new or empty folder, by default `runs/calibrate-N`. Or the name of a new `.ckpt`, beside which the
            report then goes into a folder.
        low: The lowest threshold of the sweep, by default 0.05. With neither end given, the sweep is the fish
            paper's, 0.1 to 0.6, and reaches further only as far as it must to hold the exact crossing.
        high: The highest, by default 0.95.
        step: The distance between thresholds.
        method: Take the exact threshold at which the totals agree, or the root of the fish paper's quadratic.
        unseen: Leave out copies of training images, on which a model is surer than on new footage.
        class_map: From the dataset's class names to the model's. Two may share a name, and null drops one.
        skip_faulty: Leave out faulty files instead of stopping.
        device: A torch device. By default a GPU where there is one.
    """
    require_checkpoint(model, "calibrate")
    thresholds = _thresholds(_WIDEST[0] if low is None else low, _WIDEST[1] if high is None else high, step)
    dataset = open_dataset(data, skip_faulty=skip_faulty)
    dataset.check_outside(output)
    detector = load(model, score_threshold=MAP_SCORE_THRESHOLD, device=device)
    held_out, notes = _held_out_splits(dataset, unseen)
    splits = {name: match_classes(split, detector.class_names, class_map) for name, split in held_out.items()}
    if not any(len(image.labels) for image in splits["val"].images):
        raise UwdetError("the val split has no labelled objects to count.")
    folder, target = _destinations(output)

    # A detection of a class that nobody labelled is no evidence of a false alarm.
    labelled = {name.casefold() for name in mapped_names(dataset.class_names, class_map)}
    classes = [name for name in detector.class_names if name.casefold() in labelled]
    counts = {name: _count(detector, split, name, classes) for name, split in splits.items()}
    pooled_counts, class_counts = counts["val"]
    if low is None and high is None:
        thresholds = _narrowed(thresholds, zero_crossing(pooled_counts, *_WIDEST))
    pooled = sweep(pooled_counts, thresholds)
    threshold = pooled.crossing if method == "exact" else pooled.quadratic.root
    if threshold is None:
        notes.append(_why_no_threshold(pooled, pooled_counts))
    elif "test" not in splits:
        notes.append("With no test split, the errors are from the images that set the threshold, so the bias flatters.")
    per_class = {name: sweep(entry, thresholds) for name, entry in class_counts.items()}
    trials = {} if threshold is None else {name: _trial(*entry, threshold) for name, entry in counts.items()}
    calibration = Calibration(threshold, method, pooled, per_class, trials, tuple(notes))

    result = CalibratedModel(folder, None if threshold is None else target, calibration)
    if result.model:
        _write_calibrated(model, result.model, calibration)
    (folder / "results.json").write_text(json.dumps(result.to_dict(), indent=2))
    write_calibration_report(folder, calibration, counts[list(counts)[-1]][0], Path(model).name)
    return result


def _thresholds(low: float, high: float, step: float) -> list[float]:
    check_range("low", low, MAP_SCORE_THRESHOLD, 1)
    check_range("high", high, low, 1)
    check_range("step", step, 0.001)
    thresholds = np.unique(np.append(np.arange(low, high, step), high).round(6)).tolist()
    check_range("the number of thresholds from low to high", len(thresholds), 3, _MOST_THRESHOLDS)
    return thresholds


def _narrowed(thresholds: list[float], crossing: float | None) -> list[float]:
    """Keep the fewest thresholds that span both the paper's range and the crossing."""
    if crossing is None:
        return thresholds
    first = bisect_right(thresholds, min(crossing, _PAPERS_RANGE[0])) - 1
    return thresholds[first : max(bisect_left(thresholds, max(crossing, _PAPERS_RANGE[1])) + 1, first + 3)]


def _held_out_splits(dataset: Dataset, unseen: bool) -> tuple[dict[str, Split], list[str]]:
    """Return `val`, and `test` if there is one, with a note on each that lost images."""
    splits, notes = {}, []
    for name in ("val", "test") if "test" in dataset.splits else ("val",):
        split = dataset.split(name)
        if unseen and "train" in dataset.splits and (leaked := leaked_images(dataset.split("train"), split)).any():
            if leaked.all():
                raise UwdetError(
                    f"every {name} image is a copy of a training image. Run `split`, or pass --unseen false."
                )
            notes.append(
                f"{leaked.sum():,} of {len(split):,} {name} images are copies of training images and are left out."
            )
            split = replace(split, images=tuple(compress(split.images, ~leaked)))
        splits[name] = split
    return splits, notes


def _destinations(output: str | Path | None) -> tuple[Path, Path]:
    """Return the report's folder and the new model's path."""
    if output is None or Path(output).suffix != ".ckpt":
        folder = output_folder(output, "calibrate")
        return folder, folder / "calibrated.ckpt"
    target = Path(output).expanduser()
    if target.exists():
        raise UwdetError(f"output {str(target)!r} already exists. Name a new file.")
    return output_folder(target.with_name(f"{target.stem}-report"), "calibrate"), target


def _count(detector: Detector, split: Split, name: str, classes: list[str]) -> tuple[Counts, dict[str, Counts]]:
    overlaps = find_overlaps(split.images, detect_split(detector, split, name), len(split.class_names))
    matches = dict(zip(split.class_names, match(overlaps, limited=False), strict=True))
    pooled = Counts.pool([matches[name] for name in classes], len(split))
    return pooled, {name: Counts.pool([matches[name]], len(split)) for name in classes}


def _trial(pooled: Counts, per_class: dict[str, Counts], threshold: float) -> Trial:
    by_name = {name: count_errors(counts, [threshold])[0] for name, counts in per_class.items()}
    return Trial(len(pooled.true), count_errors(pooled, [threshold])[0], by_name)


def _why_no_threshold(pooled: Sweep, counts: Counts) -> str:
    span = f"between {pooled.rows[0].threshold:g} and {pooled.rows[-1].threshold:g}"
    if pooled.crossing is not None:
        return (
            f"The quadratic has no root {span}, though the totals agree at {pooled.crossing:.3f}. Use --method exact."
        )
    too_many = pooled.rows[-1].difference.value > 0
    cause = f"No threshold {span} gives unbiased counts: the model counts too {'many' if too_many else 'few'} at each."
    beyond = zero_crossing(counts, MAP_SCORE_THRESHOLD, 1)
    if beyond is None:
        return f"{cause} It finds too few at any threshold, and needs more training."
    return f"{cause} The totals agree at {beyond:.3f}; to allow that, {'raise --high' if too_many else 'lower --low'}."


def _write_calibrated(source: str | Path, target: Path, calibration: Calibration) -> None:
    from lightning_uwdet.nn.model_files import read_model, write_model

    stored = read_model(source)
    record = {
        "method": calibration.method,
        "images": calibration.trials["val"].images,
        "class_thresholds": {name: entry.crossing for name, entry in calibration.per_class.items()},
    }
    provenance = stored.card.provenance | {"calibration": record}
    card = replace(stored.card, count_threshold=calibration.threshold, provenance=provenance)
    write_model(target, replace(stored, card=card))
