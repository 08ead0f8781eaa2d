"""Ultralytics' half of `compare.py` and `deployment.py`.

It runs in Ultralytics' own environment, and uses its public interface only.
Usage: peer_side.py TASK OPTIONS_JSON RESULT_FILE
"""

import json
import os
import sys
import time
from pathlib import Path

import cv2
import torch
from ultralytics import YOLO, settings


class MeasuredError(Exception):
    """Ends a training run whose measurement is complete."""


def best_model(name: str) -> YOLO:
    """Build a model with random weights that trains on every core; by default Ultralytics leaves one idle."""
    model = YOLO(f"{name}.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
    return model


def train(model: YOLO, data: str, device: str, **options: object) -> None:
    """Train with the fastest settings: cached images, channels-last, no plots, and no determinism."""
    fastest = {"cache": "ram", "channels_last": True, "deterministic": False, "plots": False, "val": False}
    on_gpu = device != "cpu"
    machine = {"device": 0 if on_gpu else "cpu", "amp": on_gpu, "workers": os.cpu_count() if on_gpu else 0}
    model.train(data=data, project=str(Path.cwd() / "peer-runs"), **fastest | machine | options)


def training(data: str, device: str, size: int, batch: int, epochs: int, warm_epochs: int, compile: bool) -> float:
    """Return YOLO11n's images a second over the epochs after the warm ones."""
    model, ends = best_model("yolo11n"), []

    def note_epoch(trainer: object) -> None:
        if device != "cpu":
            torch.cuda.synchronize()
        ends.append((time.perf_counter(), len(trainer.train_loader.dataset)))
        if len(ends) == epochs:
            raise MeasuredError

    model.add_callback("on_train_epoch_end", note_epoch)
    try:
        mode = "reduce-overhead" if compile else False
        train(model, data, device, imgsz=size, batch=batch, epochs=100, warmup_epochs=0, save=False, compile=mode)
    except MeasuredError:
        return ends[0][1] * (epochs - warm_epochs) / (ends[-1][0] - ends[warm_epochs - 1][0])
    raise RuntimeError("training ended early")


def augmentation(data: str, size: int, samples: int) -> float:
    """Return cached, augmented samples a second on one core."""
    model, rates = YOLO("yolo11n.yaml"), []

    def measure(trainer: object) -> None:
        torch.set_num_threads(1)
        cv2.setNumThreads(0)
        dataset = trainer.train_loader.dataset
        for _ in range(2):
            start = time.perf_counter()
            for index in range(samples):
                dataset[index % len(dataset)]
            rates.append(samples / (time.perf_counter() - start))
        raise MeasuredError

    model.add_callback("on_pretrain_routine_end", measure)
    try:
        train(model, data, "cpu", imgsz=size)
    except MeasuredError:
        return rates[-1]
    raise RuntimeError("the dataset was never built")


def export(data: str, size: int) -> str:
    """Return an OpenVINO export of YOLO26n. A moment's training gives it the dataset's classes and sane statistics."""
    model = best_model("yolo26n")
    train(model, data, "cpu", imgsz=128, epochs=2)
    return str(next(Path(model.export(format="openvino", imgsz=size)).glob("*.xml")))


def export_weights(weights: str, shape: list[int], batch: int) -> str:
    """Return an OpenVINO FP32 export for this `(height, width)`. One for batches must be dynamic."""
    return str(Path(YOLO(weights).export(format="openvino", imgsz=shape, batch=batch, dynamic=batch > 1)).absolute())


def predict(model: str, source: str, shape: list[int], batch: int, draw: bool) -> float:
    """Write every box to a file, and return the images a second after the first batch."""
    options = {"imgsz": shape, "batch": batch, "save": draw, "project": str(Path.cwd() / "peer-runs")}
    times = []
    with Path("peer-boxes.txt").open("w") as file:
        for result in YOLO(model, task="detect").predict(source, stream=True, verbose=False, **options):
            print(result.boxes.data.tolist(), file=file)
            times.append(time.perf_counter())
    return round((len(times) - batch) / (times[-1] - times[batch - 1]), 1) if len(times) > batch else 0


def accuracy(data: str, device: str, minutes: float, images: list[str]) -> list[list[list[float]]]:
    """Train YOLO11n for this long, and return each image's rows of box, score and class.

    A small input, AdamW, no accumulation and a short warm-up learn much faster from random weights than the defaults.
    Suppression at IoU 0.55, which uwdet uses, is given to the peer too.
    """
    model = best_model("yolo11n")
    recipe = {"optimizer": "AdamW", "lr0": 0.002, "nbs": 16, "warmup_epochs": 0.5, "close_mosaic": 5}
    train(model, data, device, imgsz=320, batch=16, time=minutes / 60, **recipe)
    metrics = model.val(
        data=data, imgsz=320, device=0 if device != "cpu" else "cpu", iou=0.55, save_json=True, plots=False
    )
    rows = {Path(image).stem: [] for image in images}
    for found in json.loads((Path(metrics.save_dir) / "predictions.json").read_text()):
        left, top, width, height = found["bbox"]
        box = [left, top, left + width, top + height]
        rows[str(found["image_id"])].append([*box, found["score"], found["category_id"] - 1])
    return list(rows.values())


if __name__ == "__main__":
    settings.update(sync=False)
    tasks = (training, augmentation, export, export_weights, predict, accuracy)
    task = {function.__name__: function for function in tasks}[sys.argv[1]]
    Path(sys.argv[3]).write_text(json.dumps(task(**json.loads(sys.argv[2]))))
