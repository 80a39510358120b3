from types import SimpleNamespace

import numpy as np
from gymnasium.spaces import Box

from lab.agent.observations import Observations
from lab.agent.training.frame_stack import FrameStack


def column(*values):
    return np.float32(values)[:, None]


def after_one_end(observations):
    """The first environment goes from 1 to 2. The second goes from 10 to its end at 90, and starts again at 11."""
    stack = FrameStack(observations, column(1, 10), num_envs=2)
    stack.start(column(1, 10))
    flags = {"terminated": np.array([False, False]), "truncated": np.array([False, True]), "ended": True}
    return stack, stack.push(SimpleNamespace(next_observation=column(2, 90), **flags), column(2, 11))


def test_an_episodes_last_observation_is_kept_apart_from_the_next_episodes_first():
    stack, (_, raw_next) = after_one_end(Observations(Box(0, 99), history=2))
    assert raw_next["vector"].tolist() == [[1, 2], [10, 90]]
    assert stack.raw["vector"].tolist() == [[1, 2], [11, 11]]
    assert stack.starts.tolist() == [False, True]


def test_the_normaliser_learns_only_from_what_is_acted_on():
    stack, (next_observation, _) = after_one_end(Observations(Box(0, 99), normalise=True))
    std = np.std([1, 10, 2, 11])
    np.testing.assert_allclose(stack.normalised["vector"], (column(2, 11) - 6) / std, rtol=1e-6)
    np.testing.assert_allclose(next_observation["vector"], (column(2, 90) - 6) / std, rtol=1e-6)


def test_a_restart_forgets_only_the_flagged_environments_and_overwrites_nothing():
    stack, _ = after_one_end(Observations(Box(0, 99), history=2))
    handed_out = stack.raw["vector"]
    stack.restart(column(7, 8), np.array([True, False]))
    assert (stack.normalised["vector"].tolist(), stack.starts.tolist()) == ([[7, 7], [11, 11]], [True, True])
    assert handed_out.tolist() == [[1, 2], [11, 11]]
