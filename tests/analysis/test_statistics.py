import math

import numpy as np
import pytest
from scipy import stats

from lab.analysis.curves import Curve, mean_with_std
from lab.analysis.statistics import bootstrap_interval, interquartile_mean, probability_of_improvement


def test_interquartile_mean_ignores_a_lucky_seed():
    assert interquartile_mean([1, 2, 3, 4, 5, 6, 7, 100]) == 4.5
    assert interquartile_mean([100, 0, 0, 0]) < interquartile_mean([60, 60, 60, 60])
    assert interquartile_mean([None, 3, math.nan]) == 3
    assert math.isnan(interquartile_mean([]))


@pytest.mark.parametrize("size", [1, 3, 5, 10])
def test_agrees_with_scipy(size):
    ours, theirs = np.random.default_rng(size).integers(5, size=(2, size))
    assert interquartile_mean(ours) == pytest.approx(stats.trim_mean(ours, 0.25))
    wins = stats.mannwhitneyu(ours, theirs).statistic
    assert probability_of_improvement(ours, theirs) == pytest.approx(wins / size**2)


def test_interval_is_repeatable_and_needs_three_scores():
    scores = [3.0, 1.5, 8.0, 4.2, 5.1, 9.9, 0.3]
    assert bootstrap_interval(scores) == bootstrap_interval(scores[::-1])
    assert bootstrap_interval([1, 2, None]) is None


def test_interval_covers_the_truth_about_as_often_as_it_says():
    intervals = map(bootstrap_interval, np.random.default_rng(0).normal(size=(200, 20)))
    assert 0.88 <= np.mean([low <= 0 <= high for low, high in intervals]) <= 0.99


def test_mean_curve_goes_on_without_a_band_where_one_session_is_left():
    short, long = Curve(np.array([1.0]), np.array([2.0])), Curve(np.array([1.0, 2.0]), np.array([4.0, 6.0]))
    mean = mean_with_std([short, long])
    np.testing.assert_allclose([mean.y, mean.high], [[3, 6], [3 + 2**0.5, np.nan]])


def test_moving_average_spans_a_hundred_rows():
    rows = np.arange(300.0)
    assert Curve(rows, rows).smoothed().y[[0, 2, 299]].tolist() == [0, 1, 249.5]
