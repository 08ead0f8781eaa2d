import numpy as np
import pytest

from lightning_uwdet.analysis.eigencam import eigencam
from lightning_uwdet.core.letterbox import Letterbox

LETTERBOX = Letterbox.fit(320, 120, 128)  # 128 x 48 on a canvas of 128 x 64: one row of cells is padding on each side


def features(seed):
    random = np.random.default_rng(seed)
    maps = random.normal(0, 0.01, (6, 8, 16))
    maps[:, 2, 11] += random.random(6) + 0.5
    return maps


@pytest.mark.parametrize("seed", range(8))
def test_heat_lies_on_the_active_cell_whatever_the_eigenvectors_sign(seed):
    heat = eigencam(features(seed), LETTERBOX, (320, 120))
    rows, columns = np.nonzero(heat > 0.5)
    assert (rows.mean(), columns.mean()) == pytest.approx((29.5, 229.5), abs=0.6)
    assert np.median(heat) < 0.05 and 0.9 < heat.max() <= 1


def test_padding_has_no_effect():
    loud = features(0)
    loud[:, [0, -1]] = 50
    assert np.array_equal(eigencam(loud, LETTERBOX, (320, 120)), eigencam(features(0), LETTERBOX, (320, 120)))


def test_a_blank_map_of_a_thin_image_is_cold():
    assert not eigencam(np.ones((4, 1, 4)), Letterbox.fit(500, 9, 128), (500, 9)).any()
