"""The `evaluate` verb: scores, their uncertainty and a report, for a model or for stored predictions."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_uwdet.analysis.accuracy import Accuracy, score_detections
from lightning_uwdet.analysis.assessment import Assessment, assess
from lightning_uwdet.analysis.corruptions import CORRUPTIONS
from lightning_uwdet.analysis.datasets import Dataset, open_dataset
from lightning_uwdet.analysis.leaks import leaked_images
from lightning_uwdet.analysis.matching import Rule
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.errors import UwdetError, check_range
from lightning_uwdet.core.outputs import output_folder
from lightning_uwdet.formats.class_maps import map_detections, mapped_names, match_classes
from lightning_uwdet.formats.coco_results import read_coco_results, result_ids, write_coco_results
from lightning_uwdet.loading import load
from lightning_uwdet.reports.evaluation import write_evaluation_report
from lightning_uwdet.runtime.selection import MAP_SCORE_THRESHOLD
from lightning_uwdet.runtime.splits import detect_split

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        output: The folder of results.
        split: The name of the split.
        assessment: Every score and curve.
    """

    output: Path
    split: str
    assessment: Assessment

    @property
    def accuracy(self) -> Accuracy:
        """The main scores, overall and by class."""
        return self.assessment.accuracy

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values."""
        return {"output": str(self.output), "split": self.split} | self.assessment.to_dict()


def evaluate(
    data: str | Path,
    model: str | Path | None = None,
    predictions: str | Path | None = None,
    *,
    split: str | None = None,
    output: str | Path | None = None,
    rule: Rule = "coco",
    score_threshold: float | None = None,
    corruptions: bool = False,
    unseen: bool = True,
    class_map: dict[str, str | None] | None = None,
    skip_faulty: bool = False,
    image_size: int | None = None,
    device: str | None = None,
) -> Evaluation:
    """Score a model or stored predictions, and write `report.html`, `results.json`, tables and figures.

    Args:
        data: The labelled dataset.
        model: A model file.
        predictions: A COCO results file, instead of a model.
        split: `train`, `val`, `test` or `all`. By default `val`, or `all` for predictions on an unsplit dataset.
        output: A new or empty folder. By default `runs/evaluate-N`.
        rule: How AP is scored: as pycocotools does, or as in the two papers' tables.
        score_threshold: Where precision, recall, F1 and mistakes are counted. By default where F1 is best.
        corruptions: Also score the model with changed brightness and contrast, haze, a colour cast, blur and noise.
        unseen: Also score the images that are not copies of any in the train split.
        class_map: From the dataset's class names to the model's. Two may share a name, and null drops one.
        skip_faulty: Leave out faulty files instead of stopping.
        image_size: The long side to which images are scaled, instead of the model's.
        device: A torch device. By default a GPU where there is one.
    """
    source = model or predictions
    if source is None or (model and predictions):
        raise UwdetError("name one thing to score: --model FILE, or --predictions FILE with COCO results.")
    if predictions and (corruptions or image_size):
        raise UwdetError("--corruptions and --image_size need --model: stored predictions cannot be made again.")
    check_range("score_threshold", score_threshold or 0, 0, 1)
    dataset = open_dataset(data, skip_faulty=skip_faulty)
    dataset.check_outside(output)
    own_ids = dataset.format == "coco"

    if predictions:
        split, found = _read_predictions(predictions, dataset, split, own_ids=own_ids)
        labelled = dataset.split(split)
        scored = match_classes(labelled, mapped_names(labelled.class_names, class_map), class_map)
        found = map_detections(found, labelled.class_names, class_map)
    else:
        labelled = dataset.split(split := split or "val")
        detector = load(
            source, score_threshold=MAP_SCORE_THRESHOLD, multi_label=True, image_size=image_size, device=device
        )
        scored = match_classes(labelled, detector.class_names, class_map)
    if not any(len(image.labels) for image in scored.images):
        raise UwdetError(f"the {split} split has no labelled objects to score.")
    folder = output_folder(output, "evaluate")
    if model:
        found = detect_split(detector, scored, split)
        results = zip(result_ids(scored, own_ids=own_ids), found, strict=True)
        write_coco_results(folder / "predictions.json", results, scored.category_ids)

    checks_leaks = unseen and split in ("val", "test") and "train" in dataset.splits
    leaked = leaked_images(dataset.split("train"), labelled) if checks_leaks else None
    assessment = assess(scored, found, rule=rule, score_threshold=score_threshold, leaked=leaked)
    for name, corrupt in CORRUPTIONS.items() if corruptions else ():
        assessment.corruptions[name] = score_detections(
            scored.images,
            detect_split(detector, scored, name, corrupt),
            scored.class_names,
            rule=rule,
            score_threshold=assessment.accuracy.score_threshold,
        )

    result = Evaluation(folder, split, assessment)
    (folder / "results.json").write_text(json.dumps(result.to_dict(), indent=2))
    write_evaluation_report(folder, assessment, scored, found, f"{Path(source).name} on the {split} split")
    return result


def _read_predictions(
    path: str | Path, dataset: Dataset, split: str | None, *, own_ids: bool
) -> tuple[str, list[Detections]]:
    """Return the split that they are for, and each of its images' detections."""
    try:
        return split or "val", read_coco_results(path, dataset.split(split or "val"), own_ids=own_ids)
    except UwdetError:
        if split or not dataset.automatic or "test" in dataset.splits:
            raise
    # Another program knows nothing of the validation images that were set aside here.
    found = read_coco_results(path, dataset.split("all"), own_ids=own_ids)
    logger.info("The predictions cover other images too, so all are scored.")
    return "all", found
