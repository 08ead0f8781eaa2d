"""Every verb, as a whole command and as its Python function, on a small input and on one ten times as large.

    python -m benchmarks.verbs [--model SCENES.ckpt] [VERB ...]

The inputs are drawn afresh, and every run starts with an empty cache. The functions are timed after their imports.
"""

import argparse
import importlib
import itertools
import json
import os
import pkgutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, closing, redirect_stdout
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pytorch_lightning import Trainer

import lightning_uwdet as uwdet
from benchmarks.monitor_outbox import add
from benchmarks.racing import run_command
from lightning_uwdet.cli import VERBS
from lightning_uwdet.formats.scenes import CLASS_NAMES, draw_scene, write_scenes
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.payloads import Legend, encode_payloads
from lightning_uwdet.video.writing import VideoWriter
from tests.monitoring.farms import cage, make_record

SCALES = (1, 10)
SEED, IMAGE_SIZE, MONITOR_SECONDS = 7, 320, 5
FUNCTIONS = {"study": "run_study", "records": "export_records", "decode": "decode_payload", "blocks": "list_blocks"}


class Inputs:
    """Makes each input when it is first needed. At scale 1: 60 images, 10 s of video, 1 camera, 1,000 records."""

    def __init__(self, folder: Path, model: Path | None) -> None:
        self._folder, self._model = folder, model
        self.data, self.video, self.counts = cache(self._data), cache(self._video), cache(self._counts)

    def settings(self, verb: str, scale: int) -> dict[str, Any]:
        """Return a verb's flags, which are its function's arguments too."""
        data, frames = self.data(scale), self.data(scale).parent / "val/images"
        scoring = lambda: {"ckpt_path": self.model, "data.path": data}  # noqa: E731
        makers: dict[str, Callable[[], dict[str, Any]]] = {
            "fit": lambda: {"data.path": data, "data.image_size": IMAGE_SIZE, "trainer.max_epochs": 1},
            "validate": scoring,
            "test": scoring,
            "predict": lambda: {"model": self.export, "source": data.parent},
            "count": lambda: {"model": self.export, "source": self.video(scale)},
            "review": lambda: {"counts": self.counts(scale)},
            "monitor": lambda: self._farm(scale),
            "records": lambda: {"source": self._records(scale)},
            "decode": self._payload,
            "export": lambda: {"model": self.model, "format": "openvino", "data": data},
            "evaluate": lambda: {"model": self.model, "data": data},
            "calibrate": lambda: {"model": self.model, "data": data},
            "explain": lambda: {"model": self.model, "source": frames},
            "study": lambda: {"study": self._study(data), "runs_per_device": 2},
            "audit": lambda: {"data": data},
            "split": lambda: {"data": data},
            "profile": lambda: {"model": self.model, "batch_size": scale},
            "blocks": dict,
        }
        return makers[verb]()

    @cached_property
    def model(self) -> Path:
        """A `uwdet-n` that knows the scenes."""
        flags = self.settings("fit", 10) | {"trainer.max_epochs": 3}
        return self._model or self._folder / json.loads(_command("fit", flags, self._folder).output)["checkpoint"]

    @cached_property
    def export(self) -> Path:
        """The model for OpenVINO."""
        return uwdet.export(self.model, self._folder / "model.xml").model

    def _data(self, scale: int) -> Path:
        counts = {"train": 40 * scale, "val": 10 * scale, "test": 10 * scale}
        return write_scenes(self._folder / f"scenes-{scale}", counts, size=(800, 600), seed=SEED)

    def _video(self, scale: int) -> Path:
        """Pan along a row of scenes, at 720p and 25 frames a second."""
        random = np.random.default_rng(SEED)
        row = np.hstack([draw_scene(random, 1280, 720)[0] for _ in range(2 * scale + 1)])
        with VideoWriter(path := self._folder / f"pan-{scale}.mp4") as writer:
            for frame in range(250 * scale):
                writer.write(row[:, 10 * frame : 10 * frame + 1280], frame / 25)
        return path

    def _counts(self, scale: int) -> Path:
        uwdet.count(self.export, self.video(scale), folder := self._folder / f"counts-{scale}")
        return folder

    def _farm(self, scale: int) -> dict[str, Any]:
        cages = [cage(f"cage {index}", top=self.video(1)) for index in range(scale)]
        timing = {"window_seconds": 1, "duration": MONITOR_SECONDS}
        return {"model": self.export, "cages": cages, "max_streams": scale} | timing

    def _records(self, scale: int) -> Path:
        (folder := self._folder / f"records-{scale}").mkdir()
        with closing(Outbox(folder)) as outbox:
            add(outbox, 1000 * scale)
        return folder

    def _payload(self) -> dict[str, Any]:
        legend = Legend("buoy", list(CLASS_NAMES), [], {"a": ["top"]})
        legend.save(self._folder / "legends")
        (payload,) = encode_payloads(make_record(counts=dict.fromkeys(CLASS_NAMES, (4, 1.5))), legend)
        return {"payload": payload.data.hex(), "legends": self._folder / "legends"}

    def _study(self, data: Path) -> Path:
        study = {"data": {"path": str(data), "image_size": IMAGE_SIZE}, "trainer": {"max_epochs": 1}, "seeds": [0, 1]}
        variants = {"stock": None, "CBAM": {"model.blocks.context": "cbam"}}
        (path := data.parent.with_suffix(".yaml")).write_text(yaml.safe_dump(study | {"variants": variants}))
        return path


def _command(verb: str, settings: dict[str, Any], folder: Path) -> Any:
    flags = [f"--{key}={json.dumps(value) if isinstance(value, list) else value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "lightning_uwdet", verb, *flags, "--json"]
    return run_command(command, folder, {"UWDET_CACHE": str(folder / "cache")})


def _function_seconds(verb: str, settings: dict[str, Any], folder: Path) -> float:
    os.environ["UWDET_CACHE"] = str(folder / "cache")
    with chdir(folder), redirect_stdout(sys.stderr):
        start = time.perf_counter()
        if verb in ("fit", "validate", "test"):
            _lightning(verb, settings)
        else:
            getattr(uwdet, FUNCTIONS.get(verb, verb))(**settings)
        return time.perf_counter() - start


def _lightning(verb: str, settings: dict[str, Any]) -> None:
    data = uwdet.DetectionDataModule(settings["data.path"], image_size=IMAGE_SIZE)
    if verb == "fit":
        module = uwdet.DetectionModule(data.class_names)
    else:
        module = uwdet.DetectionModule.load_from_checkpoint(settings["ckpt_path"])
    getattr(Trainer(max_epochs=1, logger=False, num_sanity_val_steps=0), verb)(module, datamodule=data)


def main() -> None:
    """Print a row of a Markdown table for each verb."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("verbs", nargs="*", default=list(VERBS))
    parser.add_argument("--model", type=lambda path: Path(path).absolute(), help="by default, one is trained first")
    options = parser.parse_args()
    for module in pkgutil.walk_packages(uwdet.__path__, "lightning_uwdet."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    print("| Verb | `--help` | Command, small | Large | Function, small | Large | Peak MB, small | Large |")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(Path(scratch), options.model)
        folders = (Path(tempfile.mkdtemp(dir=scratch)) for _ in itertools.count())
        for verb in options.verbs:
            cases = [inputs.settings(verb, scale) for scale in SCALES]
            usage = run_command([sys.executable, "-m", "lightning_uwdet", verb, "--help"], Path(scratch), {})
            runs = [_command(verb, settings, next(folders)) for settings in cases]
            calls = [_function_seconds(verb, settings, next(folders)) for settings in cases]
            cells = [f"{seconds:.2f}" for seconds in (usage.seconds, *(run.seconds for run in runs), *calls)]
            print(
                "|", " | ".join([f"`{verb}`", *cells, *(f"{max(run.megabytes):.0f}" for run in runs)]), "|", flush=True
            )


if __name__ == "__main__":
    main()
