import shutil

import numpy as np
import pytest

from lightning_uwdet import explain
from lightning_uwdet.core.images import read_image
from lightning_uwdet.nn.slots import STAGES


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_gives_frame_heat_and_overlay(trained_run, scenes, tmp_path, stage):
    source = scenes.parent / "val/images/val0.jpg"
    picture = read_image(explain(trained_run / "best.ckpt", source, tmp_path, stage=stage).pictures["val0.jpg"])
    frame, heat, overlay = np.split(picture.astype(float), 3, axis=1)
    assert np.abs(frame - read_image(source, (640, 480))).mean() < 3
    assert heat.std() > 10 and np.median(np.abs(overlay - (0.45 * frame + 0.55 * heat))) < 3


def test_a_bad_file_is_reported_and_the_rest_are_drawn(cli, trained_run, scenes, tmp_path):
    source = shutil.copytree(scenes.parent / "test/images", tmp_path / "source")
    (source / "test1.jpg").write_text("no picture")
    flags = f"--model={trained_run / 'best.ckpt'}", f"--source={source}", f"--output={tmp_path / 'out'}"
    assert "Closest match: 'context'" in cli("explain", *flags, "--stage=contxt").stderr
    outcome = cli("explain", *flags)
    assert outcome.status == 1 and "test1.jpg" in outcome.stderr
    assert len(list((tmp_path / "out").iterdir())) == 3
