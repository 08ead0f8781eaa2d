"""Time `evaluate --predictions` on generated labels and results, as a whole command and by part.

python benchmarks/scoring.py --images 10000 --detections 100 [--pycocotools]
"""

import argparse
import contextlib
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from lightning_uwdet.analysis.accuracy import score_detections
from lightning_uwdet.analysis.assessment import assess
from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.core.boxes import to_xywh
from lightning_uwdet.core.detections import Detections
from lightning_uwdet.core.images import write_image
from lightning_uwdet.formats.coco_results import read_coco_results, write_coco_results
from lightning_uwdet.reports.evaluation import write_evaluation_report

CLASSES, OBJECTS, WIDTH, HEIGHT = 15, 7, 640, 480


def random_boxes(random, count):
    """Return boxes of all three of COCO's sizes."""
    corners = random.uniform(0, (WIDTH - 160, HEIGHT - 160), (count, 2))
    return np.hstack([corners, corners + random.uniform(10, 160, (count, 2))])


def write_inputs(folder, images, detections):
    """Write a COCO dataset with seven objects an image, and results in which three boxes lie near each object."""
    random, annotations, found = np.random.default_rng(0), [], []
    (folder / "valid").mkdir()
    write_image(folder / "blank.jpg", np.full((HEIGHT, WIDTH, 3), 90, np.uint8))
    blank = (folder / "blank.jpg").read_bytes()
    for image_id in range(images):
        (folder / "valid" / f"{image_id}.jpg").write_bytes(blank)
        boxes, classes = random_boxes(random, OBJECTS), random.integers(CLASSES, size=OBJECTS)
        for box, category in zip(to_xywh(boxes).round(2).tolist(), classes.tolist(), strict=True):
            entry = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category, "bbox": box}
            annotations.append(entry | {"area": box[2] * box[3], "iscrowd": 0})
        near = boxes.repeat(3, axis=0)
        near += random.normal(0, 0.07, near.shape) * np.tile(to_xywh(near)[:, 2:], 2)
        stray = detections - len(near)
        xyxy = np.vstack([near, random_boxes(random, stray)])
        scores = np.concatenate([random.random(len(near)), random.random(stray) ** 6])
        found.append((image_id, Detections(xyxy, [*classes.repeat(3), *random.integers(CLASSES, size=stray)], scores)))
    dataset = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(images)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(CLASSES)],
        "annotations": annotations,
    }
    (folder / "blank.jpg").unlink()
    (folder / "valid" / "_annotations.coco.json").write_text(json.dumps(dataset))
    return found


@contextlib.contextmanager
def timed(name):
    """Print how long the block takes."""
    start = time.perf_counter()
    yield
    print(f"{name:<44}{time.perf_counter() - start:7.2f} s")


def score_with_pycocotools(labels, results):
    """Return COCOeval's mAP, from the same two files."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(labels)
        scorer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[0]


def main():
    """Print the timings."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--detections", type=int, default=100, help="for each image; at least 21")
    parser.add_argument("--pycocotools", action="store_true", help="also time COCOeval, which takes minutes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, results, output = (Path(scratch, name) for name in ("data", "results.json", "output"))
        data.mkdir()
        write_coco_results(results, write_inputs(data, options.images, options.detections), range(CLASSES))

        with timed("the whole command, dataset not yet cached"):
            flags = [f"--data={data}", f"--predictions={results}", f"--output={output}"]
            subprocess.run(
                [sys.executable, "-m", "lightning_uwdet", "evaluate", *flags], check=True, stdout=subprocess.PIPE
            )
        print(f"{'its peak memory':<44}{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:7.0f} MB")
        with timed("reading the dataset"):
            split = open_dataset(data).split("val")
        with timed("reading the results"):
            found = read_coco_results(results, split)
        with timed("mAP alone"):
            accuracy = score_detections(split.images, found, split.class_names)
        with timed("all scores, with the bootstrap"):
            assessment = assess(split, found)
        with timed("the report"):
            write_evaluation_report(output, assessment, split, found, "benchmark")
        if options.pycocotools:
            with timed("pycocotools"):
                expected = score_with_pycocotools(data / "valid" / "_annotations.coco.json", results)
            print(f"mAP: ours {accuracy.map:.8f}, pycocotools {expected:.8f}")


if __name__ == "__main__":
    main()
