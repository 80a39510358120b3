"""The environments that the stored runs learnt in. They use plain arithmetic, so they are the same on every CPU."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PICTURE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
VECTOR = spaces.Box(-3, 3, (3,))
OBSERVATIONS = {
    "vector": VECTOR,
    "matrix": spaces.Box(-3, 3, (2, 3), np.float64),
    "choice": spaces.Discrete(5),
    "picture": PICTURE,
    "tuple": spaces.Tuple([spaces.Discrete(3, start=1), VECTOR, spaces.MultiBinary(2)]),
    "nested": spaces.Dict(camera=PICTURE, body=spaces.Dict(gears=spaces.MultiDiscrete([2, 3]), speed=VECTOR)),
}
ACTIONS = {
    "choice": spaces.Discrete(3),
    "shifted": spaces.Discrete(3, start=-1),
    "box": spaces.Box(np.float32([-2, 0]), np.float32([2, 3])),
    "choices": spaces.MultiDiscrete([2, 3]),
    "switches": spaces.MultiBinary(2),
}


def draw(space, rng):
    if isinstance(space, spaces.Dict):
        return {key: draw(space[key], rng) for key in sorted(space.keys())}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(part, rng) for part in space)
    if isinstance(space, spaces.Discrete):
        return int(space.start + rng.integers(space.n))
    if isinstance(space, spaces.Box):
        return rng.uniform(space.low, space.high).astype(space.dtype)
    return rng.integers(getattr(space, "nvec", 2), size=space.shape).astype(space.dtype)


class Lottery(gym.Env):
    """Shows random things, and pays for actions near the first number shown. Episodes end early or are cut off."""

    def __init__(self, sees="vector", does="choice", masked=False):
        self.observation_space, self.action_space, self.masked = OBSERVATIONS[sees], ACTIONS[does], masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, int(self.np_random.integers(4, 12))
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = 1 - abs(float(np.mean(action)) - self.wanted)
        self.time += 1
        observation, info = self._show()
        return observation, reward, self.time == self.length, self.time == 9, info

    def _show(self):
        observation = draw(self.observation_space, self.np_random)
        self.wanted = 2.0 * bool(spaces.flatten(self.observation_space, observation)[0] > 0)
        info = {"action_mask": np.arange(3) != self.np_random.integers(3)} if self.masked else {}
        return observation, info


class SavingLottery(Lottery):
    """Comes back from a checkpoint by its own methods."""

    def state_dict(self):
        return {"numbers": [self.time, self.length, self.wanted], "rng": self.np_random.bit_generator.state}

    def load_state_dict(self, state):
        self.time, self.length, self.wanted = state["numbers"]
        self.np_random.bit_generator.state = state["rng"]
