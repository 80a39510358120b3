"""`exact_resume` is true only where it was checked."""

import collections
import random
import threading

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.spaces import Discrete

from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.vector.fingerprint import checksum
from tests import toy_envs as toys
from tests.agent.helpers import make_stage, quick_agent, through_disk
from tests.env.collector.test_resume import play
from tests.env.marks import needs_box2d

SHARED = random.Random(0)


class OwnGenerator(toys.DiscreteBandit):
    def __init__(self):
        self.noise = np.random.default_rng(0)

    def pay(self, action):
        return self.noise.random()


class ForgetsItsGenerator(OwnGenerator):
    def state_dict(self):
        return {"context": self.context}

    def load_state_dict(self, state):
        self.context = state["context"]


class ModulesGenerator(toys.DiscreteBandit):
    def __init__(self):
        SHARED.seed(0)

    def pay(self, action):
        return SHARED.random()


def shared_noise():
    return sum(SHARED.random() for _ in range(2))


class HelpersGenerator(toys.DiscreteBandit):
    def pay(self, action):
        return shared_noise()


class ReadsPrices(toys.DiscreteBandit):
    def __init__(self):
        self.prices = pd.DataFrame({"price": [1.5, 2.5]}, index=pd.date_range("2020", periods=2))

    def pay(self, action):
        return self.prices.loc[self.prices.index[action], "price"]


class OwnPole(CartPoleEnv):
    pass


class HoldsAnother(gym.Env):
    def __init__(self):
        self.inner = gym.make("Pendulum-v1")
        self.observation_space, self.action_space = self.inner.observation_space, self.inner.action_space
        self.reset, self.step = self.inner.reset, self.inner.step


class OwnRobot(HopperEnv):
    pass


class GrowsHeavier(HopperEnv):
    def reset_model(self):
        self.model.body_mass[1] += 1
        return super().reset_model()


class Slips(toys.Counter):
    def __init__(self):
        super().__init__()
        self.action_space = Discrete(2, seed=0)

    def step(self, action):
        return super().step(self.action_space.sample())


class HoldsALock(toys.Counter):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class SavesItself(HoldsALock, toys.Wearing):
    pass


def resumed(tmp_path, steps, unchecked=False, **settings):
    with Collector(EnvConfig(**settings), 0) as first:
        play(first, steps, seed=0)
        state = through_disk(first.state_dict(), tmp_path)
    if unchecked:
        del state["fingerprints"], state["ledger"]["segments"]
    with Collector(EnvConfig(**settings), 0) as second:
        second.load_state_dict(state)
    return second


@pytest.mark.parametrize(
    ("settings", "steps", "cause"),
    [
        (
            {"name": "Pendulum-v1", "wrappers": ["gymnasium.wrappers:NormalizeReward"]},
            200,
            "NormalizeReward.return_rms",
        ),
        ({"name": OwnGenerator}, 5, "OwnGenerator.noise did not come back"),
        ({"name": ForgetsItsGenerator}, 5, "ForgetsItsGenerator.noise did not come back"),
        ({"name": ModulesGenerator}, 5, "ModulesGenerator.SHARED did not come back"),
        ({"name": GrowsHeavier, "max_t": 2}, 6, "GrowsHeavier.model did not come back"),
        ({"name": Slips}, 3, "Slips.action_space did not come back"),
        ({"name": toys.Faulty}, 7, "Faulty.steps did not come back"),
        ({"name": HoldsALock}, 2, "HoldsALock.lock cannot be checked"),
        (
            {"name": "tests.env.cue_envs:GlobalGenerator", "vector": "subprocess"},
            10,
            "global generators of its subprocess",
        ),
        pytest.param(
            {"name": "BipedalWalker-v3", "max_t": 10}, 10, "BipedalWalker.world cannot be checked", marks=needs_box2d
        ),
        ({"name": "FrozenLake-v1", "kwargs": {"map_name": None}}, 0, "FrozenLakeEnv.desc did not come back"),
    ],
)
def test_what_outlives_an_episode_is_named(settings, steps, cause, tmp_path, caplog):
    assert not resumed(tmp_path, steps, **settings).exact_resume
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"name": "Pendulum-v1", "wrappers": ["gymnasium.wrappers:NormalizeReward"]}, 199),
        ({"name": "CartPole-v1", "wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"]}, 100),
        ({"name": toys.DiscreteBandit, "num_envs": 3}, 5),
        ({"name": SavesItself}, 5),
        ({"name": ReadsPrices}, 5),
        ({"name": HoldsAnother, "max_t": 5}, 5),
        ({"name": HoldsAnother, "max_t": 5}, 6),
        ({"name": OwnPole, "max_t": 3, "from_pixels": True}, 4),
        ({"name": OwnRobot, "max_t": 10}, 25),
        ({"name": OwnRobot, "max_t": 10}, 20),
    ],
)
def test_what_comes_back_whole_is_exact(settings, steps, tmp_path):
    assert resumed(tmp_path, steps, **settings).exact_resume


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("Pendulum-v1", True),
        pytest.param("LunarLander-v3", True, marks=needs_box2d),
        ("Hopper-v5", True),
        (toys.Counter, False),
    ],
)
def test_a_checkpoint_without_fingerprints_is_exact_for_stock_environments_only(name, exact, tmp_path, caplog):
    assert resumed(tmp_path, 20, unchecked=True, name=name, max_t=10).exact_resume == exact
    assert ("nothing to check Counter against" in caplog.text) != exact


def test_a_generator_counts_however_a_method_reaches_it():
    before = checksum(HelpersGenerator())
    shared_noise()
    assert checksum(HelpersGenerator()) != before


def test_a_global_with_the_name_of_an_attribute_does_not_count(monkeypatch):
    before = checksum(OwnGenerator())
    monkeypatch.setitem(globals(), "noise", 1)
    assert checksum(OwnGenerator()) == before


def test_drawing_from_a_space_between_runs_changes_nothing():
    with Collector(EnvConfig(name=toys.Counter), 0) as first:
        state = first.state_dict()
    toys.Counter.action_space.sample()
    with Collector(EnvConfig(name=toys.Counter), 0) as second:
        second.load_state_dict(state)
    assert second.exact_resume


def test_a_stage_keeps_a_doubt_that_is_not_the_environments():
    stage = make_stage(quick_agent("PPO"), {"name": "CartPole-v1"})
    stage.exact_resume = False
    stage.load_state_dict(stage.state_dict())
    assert stage.collector.exact_resume and not stage.exact_resume


class Ring:
    def __init__(self, value):
        self.value, self.next = value, self


@pytest.mark.parametrize(
    "make",
    [
        Ring,
        random.Random,
        np.random.RandomState,
        lambda n: collections.deque([n], 3),
        lambda n: {"a", "b", str(n)},
        lambda n: np.array([{"n": n}]),
        lambda n: np.array(n),
        lambda n: torch.full((2,), n),
        lambda n: pd.DataFrame({"price": [1.5, n], "day": ["mon", "tue"]}),
        lambda n: lambda: n,
    ],
)
def test_a_checksum_follows_the_value(make):
    first, again, other = (checksum(make(n)) for n in (1, 1, 2))
    assert first == again != other
