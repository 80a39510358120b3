"""Ten steps, each of which shows a cue and pays 1 for answering it, in the forms that users' environments take."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def observe(self):
        return np.eye(2, dtype=np.float32)[self.cue]

    def pay(self, action):
        return float(action == self.cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        reward = self.pay(action)
        self.t, self.cue = self.t + 1, int(self.np_random.integers(2))
        return self.observe(), reward, self.t == 10, False, {}


class Worded(Cue):
    observation_space = spaces.Dict(
        cue=spaces.Discrete(2), order=spaces.Text(12, charset="abcdefghijklmnopqrstuvwxyz ")
    )

    def observe(self):
        return {"cue": self.cue, "order": ("go left", "go right")[self.cue]}


class OwnTextSpace(Worded):
    """As MiniGrid has."""

    observation_space = spaces.Dict(cue=spaces.Discrete(2), order=gym.Space(dtype=str))
