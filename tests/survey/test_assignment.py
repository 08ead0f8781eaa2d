import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from lightning_uwdet.survey.assignment import best_pairs


@pytest.mark.parametrize("levels", [3, 10**9], ids=["with ties", "without"])
@pytest.mark.parametrize("density", [0.1, 0.4, 1])
def test_the_sum_is_scipys(levels, density):
    random = np.random.default_rng(0)
    for _ in range(150):
        shape = random.integers(0, 25, 2)
        gains = random.integers(0, levels, shape) / levels * (random.random(shape) < density)
        pairs = best_pairs(gains)
        assert len({row for row, _ in pairs}) == len({column for _, column in pairs}) == len(pairs)
        assert all(gains[pair] > 0 for pair in pairs)
        assert sum(gains[pair] for pair in pairs) == pytest.approx(gains[linear_sum_assignment(gains, True)].sum())
