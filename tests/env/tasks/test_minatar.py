import sys

import numpy as np
import pytest

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, quick_agent


@pytest.mark.parametrize(
    ("name", "actions", "channels"),
    [("MinAtar/Breakout-v1", 3, 4), ("MinAtar/Breakout-v0", 6, 4), ("MinAtar/SpaceInvaders-v1", 4, 6)],
)
def test_an_id_needs_no_module_in_front(name, actions, channels):
    config = EnvConfig(name=name.lower())
    env = make_env(config)
    assert (config.name, env.action_space.n, env.observation_space.shape) == (name, actions, (10, 10, channels))


def test_an_action_does_not_stick_into_the_next_episode():
    env = make_env(EnvConfig(name="MinAtar/Breakout-v1"))
    game, seen = env.unwrapped.game, []
    for last in (1, 2):
        game.sticky_action_prob = 0
        env.reset(seed=0)
        env.step(last)
        game.sticky_action_prob = 1
        env.reset(seed=0)
        seen.append(env.step(0)[0])
    np.testing.assert_array_equal(*seen)


def test_a_run_on_convolutions_resumes_exactly(tmp_path):
    net = {"type": "ConvNet", "conv_hid_layers": [[4, 3, 1, 0, 1]], "fc_hid_layers": [8]}
    env = {"name": "MinAtar/Breakout-v1", "num_envs": 4}
    assert assert_resumes_exactly(quick_agent("PQN", net=net), env, tmp_path, 100, 200).algorithm.opt_step > 0


def test_a_missing_package_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar", None)
    with pytest.raises(InputError, match=r"pip install 'rl-spec-lab\[minatar\]'"):
        make_env(EnvConfig(name="MinAtar/Breakout-v1"))
