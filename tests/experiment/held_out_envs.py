"""An environment whose returns tell which data and which episode it played, and rules for it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Market(gym.Env):
    """Five steps. The first pays `year` and the episode's luck; each pays its action."""

    action_space = spaces.Discrete(2)

    def __init__(self, year=0, width=1, sensitivity=1):
        self.year, self.sensitivity = year, sensitivity
        self.observation_space = spaces.Box(0, year + 1, (width,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.luck = 0, self.np_random.random()
        return np.full(self.observation_space.shape, self.luck, np.float32), {}

    def step(self, action):
        self.t += 1
        reward = self.sensitivity * action + (self.year + self.luck) * (self.t == 1)
        info = {"year": self.year, "luck": self.luck, "loss": 7} | ({"is_success": True} if self.luck > 0.5 else {})
        return np.full(self.observation_space.shape, self.luck, np.float32), reward, self.t == 5, False, info


def wait(observation):
    return 0


def buy_if_lucky(observation):
    return observation[0] > 0.5


def overbid(observation):
    return 2
