"""Our half of `compare.py`. Each measurement has a process to itself, as the peer's have.

Usage: our_side.py TASK OPTIONS_JSON RESULT_FILE
"""

import json
import sys
import time
from pathlib import Path

import cv2
import psutil
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback

from lightning_uwdet import Augmentation, DetectionDataModule, DetectionModule, Optimization
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.exporting.graph import save, trace
from lightning_uwdet.nn.architectures import build_network

# The peer's default augmentation, on whole images, so that both sides make the same pictures.
WHOLE_IMAGES = Augmentation(window=None, mosaic=1.0, scale=0.5, hue=0.015, saturation=0.7, value=0.4, close_mosaic=0)


def training(
    arch: str, data: str, device: str, size: int, batch: int, epochs: int, warm_epochs: int, compile: bool
) -> float:
    """Return images a second over the epochs after the warm ones."""
    ends, on_gpu = [], device != "cpu"

    def note_epoch(trainer: Trainer, _module: DetectionModule) -> None:
        if on_gpu:
            torch.cuda.synchronize()
        ends.append(time.perf_counter())

    datamodule = DetectionDataModule(data, size, batch, WHOLE_IMAGES, oversample_rare=0)
    # yolo11n trains as the peer's does: AdamW, with a step for every 64 images. uwdet keeps its default recipe.
    is_yolo = arch.startswith("yolo")
    optimization = Optimization(optimizer="adamw", learning_rate=0.001) if is_yolo else None
    module = DetectionModule(datamodule.class_names, arch, optimization=optimization, compile=compile)
    trainer = Trainer(
        accelerator=device,
        devices=1,
        precision="bf16-mixed" if on_gpu else 32,
        benchmark=on_gpu,
        max_epochs=epochs,
        accumulate_grad_batches=max(64 // batch, 1) if is_yolo else 1,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        callbacks=[LambdaCallback(on_train_epoch_end=note_epoch)],
    )
    trainer.fit(module, datamodule=datamodule)
    return trainer.num_training_batches * batch * (epochs - warm_epochs) / (ends[-1] - ends[warm_epochs - 1])


def augmentation(data: str, size: int, samples: int) -> float:
    """Return cached, augmented samples a second on one core."""
    cv2.setNumThreads(0)
    loader = DetectionDataModule(data, size, 1, WHOLE_IMAGES, workers=0).train_dataloader()
    tickets = list(loader.sampler)
    for _ in range(2):
        start = time.perf_counter()
        for index in range(samples):
            loader.dataset[tickets[index % len(tickets)]]
    return samples / (time.perf_counter() - start)


def export(classes: int, size: int) -> str:
    """Return an OpenVINO export of `uwdet-n`."""
    network, path = build_network("uwdet-n", classes, pretrained=True).fused(), Path("uwdet-n.xml").absolute()
    save(trace(network, ModelCard("uwdet-n", tuple(map(str, range(classes))), size), (size, size)), path)
    return str(path)


def memory(data: str, size: int, cache_gb: float) -> float:
    """Return the MB that this process and two workers hold after an epoch of batches, shared pages counted once."""
    loader = DetectionDataModule(data, size, 16, workers=2, cache_gb=cache_gb).train_dataloader()
    for _ in loader:
        pass
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(process.memory_full_info().pss for process in processes) / 2**20


if __name__ == "__main__":
    task = {function.__name__: function for function in (training, augmentation, export, memory)}[sys.argv[1]]
    Path(sys.argv[3]).write_text(json.dumps(task(**json.loads(sys.argv[2]))))
