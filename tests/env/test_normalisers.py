from types import SimpleNamespace

import numpy as np
import pytest

from lab.env.config import EnvConfig
from lab.env.normalisers import ObservationNormaliser, RewardTransform


def step(reward, truncated=False):
    flags = np.zeros(len(reward), bool)
    return SimpleNamespace(
        reward=np.array(reward, float), terminated=flags, truncated=flags | truncated, life_lost=~flags
    )


def transform(num_envs, **settings):
    return RewardTransform(EnvConfig(name="CartPole-v1", **settings), 0.5, num_envs)


def test_statistics_survive_saving_and_are_not_moved_by_use():
    fitted, loaded = ObservationNormaliser(1, 10), ObservationNormaliser(1, 10)
    mean = loaded.mean
    fitted.update(np.float32([[1], [3]]))
    loaded.load_state_dict(fitted.state_dict())
    for _ in range(2):
        assert loaded(np.float32([[5], [99], [-99]])).tolist() == [[3], [10], [-10]]
    assert mean == 2


def test_batches_of_any_size_give_the_statistics_of_the_whole():
    data = np.random.default_rng(0).normal([1e4, -3], [0.1, 20], (60, 2)).astype(np.float32)
    normaliser = ObservationNormaliser(2, None)
    for batch in np.split(data, [1, 2, 9, 10, 40]):
        normaliser.update(batch)
    np.testing.assert_allclose(normaliser.mean, data.mean(0, np.float64), rtol=1e-6)
    np.testing.assert_allclose(1 / normaliser.inverse_std, data.std(0, np.float64), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [-4, 0, 6]),
        ({"reward_scale": "sign"}, [-1, 0, 1]),
        ({"reward_scale": 0.5, "clip_reward": 2.5}, [-2, 0, 2.5]),
        ({"clip_reward": [-1, 5]}, [-1, 0, 5]),
    ],
)
def test_rewards_are_scaled_and_then_clipped(settings, expected):
    reward, terminal = transform(3, **settings)(step([-4, 0, 6]))
    assert (reward.tolist(), reward.dtype) == (expected, np.float32)
    assert not terminal.any()


def test_rewards_are_divided_by_the_deviation_of_discounted_returns():
    first, second = transform(1, normalize_reward=True), transform(1, normalize_reward=True)
    assert first(step([2]))[0] == 2
    second.load_state_dict(first.state_dict())
    assert second(step([5], truncated=True))[0] == pytest.approx(5 / np.std([2, 6]))
    assert second(step([1]))[0] == pytest.approx(1 / np.std([2, 6, 1]))
