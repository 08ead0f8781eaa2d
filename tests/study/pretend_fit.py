"""Stands in for `fit` where a test is about the study's bookkeeping: it writes a run's files at once."""

import json
import os
import sys
from pathlib import Path

import yaml

from lightning_uwdet.core.outputs import numbered_folder

flags = dict(word.removeprefix("--").split("=", 1) for word in sys.argv[2:])
block = yaml.safe_load(Path(flags["config"]).read_text())["model"]["blocks"]["context"]
seed = int(flags["seed_everything"])
if os.environ.get("PRETEND_FAILURE") == f"{block} {seed}":
    sys.exit("error: the loss is not finite")
run = numbered_folder(flags["trainer.default_root_dir"], "fit")
score = 0.3 + 0.05 * (block == "cbam") + 0.01 * seed + 0.0001 * seed * len(block)
results = dict.fromkeys(("map", "map50", "precision", "recall", "f1"), score)
classes = [{"name": name, "boxes": 5, "ap": score} for name in ("<b>x</b>", "=1+1", "a_b%")]
(run / "metrics.csv").write_text(f"epoch,phase,train/loss,val/loss,val/map\n1,1,4,,\n2,2,2,3,{score}\n")
(run / "best.ckpt").touch()
(run / "gpu.txt").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
extra = {"per_class": classes, "unseen": {"map": 0.1, "map50": 0.2}, "pretrained_share": 0.5}
(run / "results.json").write_text(json.dumps(results | extra))
