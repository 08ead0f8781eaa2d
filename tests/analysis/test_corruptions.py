import numpy as np
import pytest
from PIL import Image, ImageEnhance

from lightning_uwdet.analysis.corruptions import CORRUPTIONS
from lightning_uwdet.formats.scenes import draw_scene

SCENE = draw_scene(np.random.default_rng(0), 700, 131)[0]


@pytest.mark.parametrize("factor", [0.7, 1.3])
@pytest.mark.parametrize("kind", [ImageEnhance.Brightness, ImageEnhance.Contrast])
def test_brightness_and_contrast_equal_pillows(kind, factor):
    expected = np.array(kind(Image.fromarray(SCENE)).enhance(factor), int)
    assert np.abs(CORRUPTIONS[f"{kind.__name__.lower()}_{factor}"](SCENE) - expected).max() <= 1


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_changes_a_copy_in_the_same_way_every_time(name):
    original = SCENE.copy()
    changed = CORRUPTIONS[name](original)
    assert (changed.shape, changed.dtype) == (SCENE.shape, np.uint8)
    assert np.abs(changed.astype(int) - SCENE).mean() > 1
    assert np.array_equal(original, SCENE) and np.array_equal(changed, CORRUPTIONS[name](SCENE))
