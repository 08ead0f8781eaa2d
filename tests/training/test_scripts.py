"""Programs of a user's own, each in its own process and outside the checkout."""

import subprocess
import sys

import pytest

TRAIN = """
import sys
import torch
from {package} import Trainer
from {ours} import DetectionDataModule, DetectionModule, ProgressiveFreezing
from lightning_uwdet import load

class Gate(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x):
        return x * self.gain

data = DetectionDataModule(sys.argv[1], image_size=64, batch_size=8)
blocks = dict(context="c2icare", p3_post=Gate)
module = DetectionModule(class_names=data.class_names, weights=sys.argv[2], blocks=blocks)
trainer = Trainer(max_epochs=3, accelerator="cpu", callbacks=[ProgressiveFreezing()])
trainer.fit(module, datamodule=data)
assert module.phase == 3 and "val/map" in trainer.callback_metrics
assert (module.network.backbone.p3.post.gain != 1).any()
assert load(trainer.checkpoint_callback.best_model_path).class_names == data.class_names
"""

TWO_RANKS = """
import sys
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from lightning_uwdet import DetectionDataModule, DetectionModule, Detections, ProgressiveFreezing
from lightning_uwdet.analysis.accuracy import score_detections
from lightning_uwdet.training.metrics import DetectionAccuracy

def compare_ranks(trainer, module):
    weights = module.all_gather(torch.cat([weight.detach().flatten() for weight in module.network.parameters()]))
    assert torch.equal(weights[0], weights[1]), f"the ranks differ in phase {module.phase}"

data = DetectionDataModule(sys.argv[1], image_size=64, batch_size=4, workers=0)
callbacks = [ProgressiveFreezing(), LambdaCallback(on_train_epoch_end=compare_ranks)]
trainer = Trainer(max_epochs=3, accelerator="cpu", devices=2, callbacks=callbacks)
trainer.fit(DetectionModule(data.class_names, weights=sys.argv[2]), datamodule=data)

# Three images on two ranks: the first is given twice, and the second rank's own image has no detections.
images = data.split("val").images[:3]
found = [Detections(image.labels.xyxy, image.labels.class_ids, [0.9] * len(image.labels)) for image in images]
found[1] = Detections.empty(scored=True)
metric, mine = DetectionAccuracy(data.class_names), [[0, 2], [1, 0]][trainer.global_rank]
metric.update([found[index] for index in mine], [images[index] for index in mine])
assert metric.compute() == score_detections(images, found, data.class_names)
"""


@pytest.mark.parametrize(
    "script",
    [
        TRAIN.format(package="pytorch_lightning", ours="lightning_uwdet"),
        TRAIN.format(package="lightning.pytorch", ours="lightning_uwdet.lightning_pytorch"),
        TWO_RANKS,
    ],
    ids=["pytorch_lightning", "lightning.pytorch", "two ranks"],
)
def test_a_script_trains(script, scenes, trained_run, tmp_path):
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "train.py", scenes, trained_run / "best.ckpt"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
