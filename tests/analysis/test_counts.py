import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_uwdet.analysis.calibration import Counts, count_errors, fit_quadratic, zero_crossing


def counts_of(true, scores, images, hits=()):
    is_hit = np.isin(np.arange(len(scores)), hits)
    return Counts(np.array(true), np.array(scores, np.float32), np.array(images, int), is_hit)


def test_paper_2_table_5_gives_equation_12():
    differences = [1187, 743, 473, 264, 98, -62, -215, -337, -458, -588, -713]
    fit = fit_quadratic(np.linspace(0.1, 0.6, 11), differences)
    assert fit.coefficients == pytest.approx((4725.4080, -6786.3310, 1713.8546), abs=2e-4)
    assert (round(fit.root, 3), round(fit.r2, 4)) == (0.327, 0.9913)


@pytest.mark.parametrize("differences", [[9, 7, 6, 5, 4], [-1, -2, -4, -8, -9], [900, 20, 3, 2, 1], [0] * 5, [-5] * 5])
def test_no_root_is_invented(differences):
    assert fit_quadratic([0.1, 0.2, 0.3, 0.4, 0.5], differences).root is None


def test_errors_by_hand():
    counts = counts_of([2, 0, 4], [0.9, 0.8, 0.7, 0.5, 0.9, 0.9, 0.1], [0, 0, 0, 1, 2, 2, 2], hits=[0, 4, 6])
    (row,) = count_errors(counts, [0.5])  # the errors are 1, 1 and -2
    assert (row.mae.value, row.mape.value, row.bias.value, row.r2.value) == pytest.approx((4 / 3, 0.5, 0, 0.25))
    assert (row.difference.value, row.false_alarms, row.misses) == (0, 4, 4)
    assert row.bias.two_sd == pytest.approx(2 * np.sqrt(3))


def test_interval_of_the_bias_is_near_the_t_interval():
    random = np.random.default_rng(0)
    counts = counts_of(random.poisson(3, 400), random.random(2000), random.integers(400, size=2000))
    expected = stats.ttest_1samp(counts.predicted(0.3) - counts.true, 0).confidence_interval()
    assert count_errors(counts, [0.3])[0].bias.interval == pytest.approx(tuple(expected), abs=0.04)


@given(st.integers(0, 1000), st.integers(1, 60))
def test_the_crossing_makes_the_totals_agree(seed, objects):
    counts = counts_of([objects], np.random.default_rng(seed).random(50), [0] * 50)
    crossing = zero_crossing(counts, 0.2, 0.8)
    if crossing is None:
        assert not counts.predicted(0.8)[0] <= objects <= counts.predicted(0.2)[0]
    else:
        assert 0.2 <= crossing <= 0.8 and counts.predicted(crossing)[0] == objects
