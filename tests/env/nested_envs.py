"""Environments with Dict and Tuple actions. Each raises on an action that is not just as its space says."""

import numpy as np
from gymnasium import spaces

from tests.toy_envs import Bandit, Counter, vector


def assert_fits(action, space):
    if isinstance(space, spaces.Dict):
        assert type(action) is dict and list(action) == list(space)
        for key, part in space.items():
            assert_fits(action[key], part)
    elif isinstance(space, spaces.Tuple):
        assert type(action) is tuple
        for value, part in zip(action, space, strict=True):
            assert_fits(value, part)
    elif isinstance(space, spaces.Discrete):
        assert type(action) is int and action in space
    else:
        assert type(action) is np.ndarray and action.dtype == space.dtype and action in space


class Rover(Counter):
    """Every kind of part, under keys that are not sorted. It observes the sum of all of the episode's actions."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Dict(
        [
            ("wheels", spaces.Box(0.1, 0.7, (2, 2), np.float64)),
            ("gear", spaces.Discrete(3, start=-1)),
            ("arm", spaces.Tuple([spaces.Box(-2, 2, ()), spaces.MultiBinary(2), spaces.Box(0, 9, (1,), np.int16)])),
            ("lamps", spaces.MultiDiscrete([2, 3], np.int32, start=[5, 0])),
        ]
    )

    def __init__(self, limit=7, masked=False):
        super().__init__(limit)
        self.masked, self.total = masked, 0.0

    def observe(self):
        return vector(self.t, np.sin(self.total))

    def info(self):
        return {"action_mask": {"gear": np.arange(3) != self.t % 3, "arm": (None, np.array([2, 1]), None)}}

    def reset(self, **options):
        self.total = 0.0
        return super().reset(**options)[0], self.info() if self.masked else {}

    def step(self, action):
        assert_fits(action, self.action_space)
        assert not self.masked or (action["gear"] + 1 != self.t % 3 and action["arm"][1][1] == 1)
        moved = sum(float(np.sum(part)) for part in (action["wheels"], action["gear"], *action["arm"], action["lamps"]))
        self.total += moved
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, moved / 10, terminated, truncated, self.info() if self.masked else {}


class MixedBandit(Bandit):
    """Pays a half for the gear and a half for the lamp, less the squared miss in half-ranges."""

    action_space = spaces.Dict(
        [
            ("drive", spaces.Tuple([spaces.Box(0, 10, (1,)), spaces.Discrete(3, start=-1)])),
            ("beam", spaces.MultiBinary(1)),
        ]
    )
    answers = ({"drive": (vector(2.5), 1), "beam": np.int8([0])}, {"drive": (vector(7.5), -1), "beam": np.int8([1])})

    def pay(self, action):
        assert_fits(action, self.action_space)
        right = self.answers[self.context]
        hits = int(action["drive"][1] == right["drive"][1]) + int(action["beam"][0] == right["beam"][0])
        return hits / 2 - float((action["drive"][0][0] - right["drive"][0][0]) / 5) ** 2


class ChoicesBandit(Bandit):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(only=spaces.Discrete(3, start=4))])
    answers = ((0, {"only": 6}), (1, {"only": 4}))

    def pay(self, action):
        assert_fits(action, self.action_space)
        return float(action == self.answers[self.context])


class BoxesBandit(Bandit):
    """Pays 1 less the squared miss, in half-ranges and summed. The centre scores 1/2."""

    action_space = spaces.Dict([("turn", spaces.Box(-2, 2, ())), ("drive", spaces.Tuple([spaces.Box(0, 10, (1,))]))])
    answers = (
        {"turn": np.array(1, "f4"), "drive": (vector(2.5),)},
        {"turn": np.array(-1, "f4"), "drive": (vector(7.5),)},
    )

    def pay(self, action):
        assert_fits(action, self.action_space)
        right = self.answers[self.context]
        misses = (action["turn"] - right["turn"]) / 2, (action["drive"][0][0] - right["drive"][0][0]) / 5
        return 1 - float(np.square(misses).sum())


def nested(name, **settings):
    return {"name": f"{__name__}:{name}", **settings}
