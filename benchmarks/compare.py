"""Run lightning_uwdet and Ultralytics in turn on one machine, and print the ratios.

    python benchmarks/compare.py --peer PEER_ENV/bin/python --data DATASET [--device cuda] [MEASURE ...]

Use an idle machine. docs/performance.md describes each measure.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from coco_reference import coco_map
from racing import QUIET, race, run_measures

from lightning_uwdet import Detections, load
from lightning_uwdet.analysis.datasets import open_dataset
from lightning_uwdet.formats.yolo import write_yolo
from lightning_uwdet.runtime.selection import MAP_SCORE_THRESHOLD

HERE = Path(__file__).parent.absolute()
CLOSING_SECONDS = 30
"""What a whole `fit` command needs beyond its `max_time`: to start, and to validate at the end."""


class Comparison:
    """The measures. All files go to a scratch folder, because the peer writes beside the labels that it reads."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.dataset = open_dataset(options.data)
        self.on_gpu = options.device != "cpu"

    def latency(self) -> None:
        """The networks alone, in OpenVINO FP32, at 640 px."""
        import openvino

        paths = {
            "uwdet-n": self._ours("export", classes=len(self.dataset.class_names), size=640),
            "Ultralytics YOLO26n": self._peer("export", data=self._copy(64, 8), size=640),
        }
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}

        def timer(path: str) -> Callable[[], float]:
            request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
            given = request.get_input_tensor().data  # ours takes bytes, and the peer's floats up to 1
            image = (np.random.default_rng(0).random(given.shape) * (255 if given.dtype == np.uint8 else 1)).astype(
                given.dtype
            )

            def milliseconds() -> float:
                request.infer([image], share_inputs=True)
                start = time.perf_counter()
                request.infer([image], share_inputs=True)
                return 1000 * (time.perf_counter() - start)

            return milliseconds

        race("latency, ms", {name: timer(path) for name, path in paths.items()}, 100, lower_is_better=True)

    def training(self) -> None:
        """Steady training, with data loading and the optimiser, on whole mosaics."""
        if self.on_gpu:
            shared = {"data": self._copy(64 * 56, 8), "size": 640, "batch": 64, "epochs": 6, "warm_epochs": 2}
        else:
            shared = {"data": self._copy(192, 8), "size": 320, "batch": 16, "epochs": 3, "warm_epochs": 1}
        shared |= {"device": self.options.device, "compile": self.options.compile}
        ours = {arch: lambda arch=arch: self._ours("training", arch=arch, **shared) for arch in self.options.archs}
        sides = ours | {"Ultralytics YOLO11n": lambda: self._peer("training", **shared)}
        race(f"training at {shared['size']} px, images/s", sides, self.options.rounds)

    def augmentation(self) -> None:
        """Mosaics from cached images, on one core."""
        shared = {"data": self._copy(400, 8), "size": 640, "samples": 400}
        sides = {
            "lightning_uwdet": lambda: self._ours("augmentation", **shared),
            "Ultralytics": lambda: self._peer("augmentation", **shared),
        }
        race("augmentation at 640 px, samples/s on one core", sides, self.options.rounds)

    def memory(self) -> None:
        """The loader's memory as the dataset grows past the cache's cap."""
        for images in (450, 4500):
            megabytes = self._ours("memory", data=self._copy(images, 8), size=640, cache_gb=0.25)
            print(f"memory with {images} images and a 256 MB cache: {megabytes:.0f} MB")

    def accuracy(self) -> None:
        """What each side learns in the same time from the same labels, and how soon we match the peer."""
        val, seconds = self.dataset.split("val"), round(60 * self.options.minutes)
        data = self._copy(len(self.dataset.split("train")), len(val))
        images = [f"image{index}" for index in range(len(val))]
        rows = self._peer("accuracy", data=data, device=self.options.device, minutes=seconds / 60, images=images)
        found = [np.reshape(image_rows, (-1, 6)) for image_rows in rows]
        peer = coco_map(val, [Detections(boxes[:, :4], boxes[:, 5], boxes[:, 4]) for boxes in found])
        print(f"Ultralytics YOLO11n from random weights, {seconds} s of training: {_scores(peer)}")
        for budget in (seconds // 30, seconds // 15, seconds // 6):
            ours, spent = self._fit(data, budget)
            if all(np.greater_equal(ours, peer)):
                print(f"  both scores are passed in {spent / seconds:.2f} of its time")
                break
        self._fit(data, seconds - CLOSING_SECONDS)

    def _fit(self, data: str, seconds: int) -> tuple[tuple[float, float], float]:
        """Run the default recipe as a user would, and score its last weights."""
        flags = [f"--config={HERE.parent / 'configs/default.yaml'}", f"--data.path={data}", "--json"]
        flags += [f"--trainer.max_time={{seconds: {seconds}}}", f"--trainer.accelerator={self.options.device}"]
        flags += [f"--trainer.default_root_dir={self.options.keep or self.scratch}"]
        start = time.perf_counter()
        run = json.loads(self._run([sys.executable, "-m", "lightning_uwdet", "fit", *flags]))["run"]
        spent = time.perf_counter() - start
        detector = load(Path(run) / "last.ckpt", score_threshold=MAP_SCORE_THRESHOLD, multi_label=True)
        val = self.dataset.split("val")
        scores = coco_map(val, [detector(image.path) for image in val.images])
        print(f"uwdet-n, {spent:.0f} s for the whole command: {_scores(scores)}")
        return scores, spent

    def _copy(self, train: int, val: int) -> str:
        """Link this many images, repeating them if need be, into a plain YOLO dataset that both sides read."""
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        splits = {}
        for name, count in (("train", train), ("val", val)):
            (root / name / "images").mkdir(parents=True)
            split, links = self.dataset.split(name), []
            for index, image in zip(range(count), itertools.cycle(split.images)):
                links.append(replace(image, path=root / name / "images" / f"image{index}{image.path.suffix}"))
                links[-1].path.symlink_to(image.path.absolute())
            splits[name] = replace(split, images=tuple(links))
        return str(write_yolo(root, splits))

    def _ours(self, task: str, **options: object) -> object:
        return self._side(sys.executable, "our_side.py", task, options)

    def _peer(self, task: str, **options: object) -> object:
        return self._side(os.path.abspath(self.options.peer), "peer_side.py", task, options)  # noqa: PTH100

    def _side(self, python: str, script: str, task: str, options: dict) -> object:
        result = self.scratch / "result.json"
        self._run([python, str(HERE / script), task, json.dumps(options), str(result)])
        return json.loads(result.read_text())

    def _run(self, command: list[str]) -> str:
        environment = os.environ | {"YOLO_CONFIG_DIR": str(self.scratch)}
        done = subprocess.run(command, cwd=self.scratch, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command[1:3]} failed:\n{done.stderr[-3000:]}")
        return done.stdout


def _scores(scores: tuple[float, float]) -> str:
    return f"mAP50 {scores[0]:.3f}, mAP50-95 {scores[1]:.3f}"


def main() -> None:
    """Run the measures that were asked for."""
    measures = ("latency", "training", "augmentation", "memory", "accuracy")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="the Python of an environment that has Ultralytics")
    parser.add_argument("--data", required=True)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--compile", action="store_true", help="train both sides through torch.compile")
    parser.add_argument("--archs", nargs="+", default=["uwdet-n", "yolo11n"], help="ours, for `training`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=15, help="each side's time, for `accuracy`")
    parser.add_argument("--keep", type=os.path.abspath, help="a folder for our runs of `accuracy`")
    os.environ.update(QUIET)
    run_measures(parser, Comparison, measures)


if __name__ == "__main__":
    main()
