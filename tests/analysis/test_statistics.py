import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_uwdet.analysis.comparison import METRICS, History, RunResult, compare_variants
from lightning_uwdet.analysis.ranking import Cost, overfitting_score, pareto_front, rank_models
from lightning_uwdet.analysis.statistics import holm, p_value, summarize


@given(st.integers(0, 1000), st.integers(2, 12))
def test_intervals_and_paired_tests_equal_scipys(seed, count):
    first, second = np.random.default_rng(seed).random((2, count))
    summary, expected = summarize((first - second).tolist()), stats.ttest_rel(first, second)
    assert p_value(summary) == pytest.approx(expected.pvalue)
    assert summary.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert summary.two_se == pytest.approx(2 * stats.sem(first - second))
    assert summary.two_sd == pytest.approx(2 * stats.tstd(first - second))


def test_paper_1_table_9_clips_its_interval():
    assert summarize([0.216, 0.414, 0.612], (0, 1)).interval == pytest.approx((0.0, 0.907), abs=2e-3)


def test_holm_by_hand():
    assert holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005, "e": 0.9}) == pytest.approx(
        {"d": 0.025, "a": 0.04, "c": 0.09, "b": 0.09, "e": 0.9}
    )


def test_paper_2_table_4_front():
    points = [(0.6189, -0.1584), (0.6058, -0.1698), (0.5956, -0.1912), (0.5956, -0.2088), (0.3211, -0.1655)]
    assert pareto_front(dict(enumerate(points))) == {0, 1, 3}  # at the printed precision, CoordAtt dominates ImCA


def test_indices_score_and_overfitting_by_hand():
    costs = [Cost(0, 2_000_000, 4.0, 10.0), Cost(0, 1_000_000, 5.0, 4.0)]
    first, second = rank_models([0.5, 0.4], [0.7, 0.7], costs, [0.1, None])
    assert (first.lps, first.gesi, first.pei, first.score) == pytest.approx((0.05, 0.125, 0.25, 1.5 / 4))
    assert (second.score, first.on_front, second.on_front) == (2.5 / 4, True, None)
    validation = np.array([9, 3, 3, 3, 3, np.nan, 3])
    assert overfitting_score(np.array([9, 2, 2, 2, 2, 9, 2]), validation) == pytest.approx(0.5)


def compared(**scores):
    history = History(np.ones(1), ("1",), np.ones(1), np.ones(1), np.ones(1))
    runs = {
        name: {seed: RunResult("", dict.fromkeys(METRICS, value), {}, {}, 0, history) for seed, value in seeds.items()}
        for name, seeds in scores.items()
    }
    return compare_variants(runs, "base", dict.fromkeys(scores, Cost(1, 1, 1, 1)))


def test_verdicts_pair_by_seed_and_follow_holm():
    results = compared(
        base={0: 0.30, 1: 0.40, 2: 0.50},
        good={2: 0.551, 1: 0.45, 0: 0.349},
        bad={0: 0.251, 1: 0.35, 2: 0.449},
        lucky={0: 0.32, 1: 0.43, 2: 0.54},
        same={0: 0.30, 1: 0.40, 2: 0.50},
        once={1: 0.9},
        apart={7: 0.9},
        failed={},
    )
    assert {name: result.verdict for name, result in results.items()} == {
        "base": "the baseline",
        "good": "better than the baseline over 3 seeds",
        "bad": "worse than the baseline over 3 seeds",
        "lucky": "cannot be told apart with 3 seeds",
        "same": "cannot be told apart with 3 seeds",
        "once": "cannot be judged from 1 seed",
        "apart": "cannot be compared: it has no finished seed in common with the baseline",
    }
    lucky = results["lucky"].differences["map"]
    assert lucky.p_value < 0.05 and lucky.p_holm == pytest.approx(5 * lucky.p_value)
