import numpy as np
import pytest

from lab.maths.returns import discounted_returns, explained_variance, gae, n_step_window


def flags(*values):
    return np.array(values, dtype=bool)


@pytest.mark.parametrize("later_reward", [0.0, 1000.0])
@pytest.mark.parametrize(("terminal", "expected"), [(False, [4.85, 7]), (True, [0.8, -2])])
def test_gae_bootstraps_at_a_time_limit_and_never_leaks(terminal, expected, later_reward):
    rewards, values, next_values = np.array([[1, 1, later_reward], [2, 3, 5], [3, 10, 5]])
    advantages = gae(rewards, values, next_values, flags(0, terminal, 0), flags(0, 1, 0), gamma=0.9, lam=0.5)
    assert advantages[:2] == pytest.approx(expected)


def test_returns_bootstrap_only_where_an_episode_is_cut():
    returns = discounted_returns(np.ones(5), flags(0, 1, 0, 0, 0), flags(0, 1, 0, 1, 0), np.full(5, 10.0), gamma=0.5)
    assert returns == pytest.approx([1.5, 1, 4, 6, 6])


def test_environments_are_independent():
    ended = np.array([[1, 0], [0, 0]], dtype=bool)
    returns = discounted_returns(np.ones((2, 2)), ended, ended, np.zeros((2, 2)), gamma=0.5)
    assert returns.tolist() == [[1, 1.5], [1, 1]]


@pytest.mark.parametrize(("terminal", "expected"), [(False, 10.9), (True, 2.8)])
def test_a_shortened_window_gets_its_own_discount(terminal, expected):
    rewards = np.array([[1.0], [2.0], [50.0]])
    total, discount, last = n_step_window(rewards, flags([0], [terminal], [0]), flags([1], [1], [0]), gamma=0.9)
    assert total + discount * 10 == pytest.approx([expected])
    assert last.tolist() == [1]


def test_explained_variance():
    targets = np.array([1.0, 3.0])
    assert explained_variance(targets, targets) == 1
    assert explained_variance(np.zeros(2), targets) == 0
    assert np.isnan(explained_variance(targets, np.ones(2)))
