import pytest
from pytorch_lightning import Trainer, seed_everything

from lightning_uwdet import DetectionDataModule, DetectionModule


@pytest.fixture
def fit(scenes, tmp_path):
    """Train a module on the tiny scenes with a stock Trainer, and return the trainer."""

    def run(module=None, *, ckpt_path=None, seed=0, **options):
        seed_everything(seed, verbose=False)
        data = DetectionDataModule(scenes, image_size=64, batch_size=8, workers=0)
        module = DetectionModule(data.class_names, **{"pretrained": False} | (module or {}))
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        quick = {"max_epochs": 1, "accelerator": "cpu", "num_sanity_val_steps": 0, "default_root_dir": tmp_path}
        trainer = Trainer(**quiet | quick | options)
        trainer.fit(module, datamodule=data, ckpt_path=ckpt_path)
        return trainer

    return run
