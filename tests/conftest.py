import contextlib
import io
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

from lightning_uwdet.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parents[1]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UWDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference outputs, which is not part of the repository."""
    folder = Path(os.environ.get("UWDET_SHARED", REPOSITORY.parent / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("needs the real data and reference outputs; set UWDET_SHARED to their folder")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run the real command line in this process: `cli("blocks", "--json").json`."""

    def run(*arguments):
        stdout, stderr, status = io.StringIO(), io.StringIO(), 0
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            try:
                main([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code or 0
        return Outcome(status, stdout.getvalue(), stderr.getvalue())

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The data.yaml of a tiny generated dataset: 16 train, 7 val and 4 test images of 128 x 96, three classes."""
    from lightning_uwdet.formats.scenes import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes"), {"train": 16, "val": 7, "test": 4}, size=(128, 96))


@pytest.fixture(scope="session")
def trained_run(cli, scenes, tmp_path_factory):
    """The folder of a two-epoch run of yolo11n on `scenes`. Its model detects next to nothing."""
    outcome = cli(
        *("fit", "--json", "--model.arch=yolo11n", f"--data.path={scenes}", "--data.image_size=128"),
        *("--data.batch_size=8", "--data.workers=0", "--trainer.max_epochs=2", "--trainer.accelerator=cpu"),
        f"--trainer.default_root_dir={tmp_path_factory.mktemp('runs')}",
    )
    return Path(outcome.json["run"])


@pytest.fixture(scope="session")
def learnt_run(cli, tmp_path_factory):
    """The folder of a run of uwdet-n that has learnt five scenes by heart. They are its val split too."""
    from lightning_uwdet.formats.scenes import write_scenes

    root = tmp_path_factory.mktemp("learnt")
    data = write_scenes(root / "few", {"train": 5, "val": 1}, size=(128, 96))
    data.write_text(yaml.safe_dump(yaml.safe_load(data.read_text()) | {"val": "same/images"}))
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        folder = data.parent / "train" / kind
        shutil.copytree(folder, data.parent / "same" / kind)
        for index in range(35):  # longer epochs, with fewer checkpoints to write
            shutil.copy(folder / f"train{index % 5}.{suffix}", folder / f"copy{index}.{suffix}")
    outcome = cli(
        *("fit", "--json", f"--data.path={data}", "--data.image_size=128", "--data.batch_size=4", "--data.workers=0"),
        *(f"--data.augmentation.{name}=0" for name in ("mosaic", "scale", "hue", "saturation", "value")),
        *("--model.pretrained=false", "--data.oversample_rare=0", "--validations=1", "--trainer.max_epochs=20"),
        *("--trainer.accelerator=cpu", f"--trainer.default_root_dir={root}"),
    )
    return Path(outcome.json["run"])
