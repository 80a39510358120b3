"""Ten steps, each of which shows a cue and pays 1 for answering it, in the forms that users' environments take."""

import random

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


class SpaceWithLambda(Worded):
    def __init__(self):
        self.observation_space = spaces.Dict(cue=spaces.Discrete(2), order=gym.Space(dtype=str))
        self.observation_space["order"].make = lambda: "go left"


class MaskByMethod(Cue):
    """Each cue allows two of four moves, and the odd one pays. A forbidden one pays most of all."""

    action_space = spaces.Discrete(4)

    def action_masks(self):
        return np.arange(4) // 2 == self.cue

    def pay(self, action):
        return float(action % 2) if action // 2 == self.cue else 2.0


class MaskInObservation(MaskByMethod):
    observation_space = spaces.Dict(observation=Cue.observation_space, action_mask=spaces.MultiBinary(4))
    action_masks = None

    def observe(self):
        return {"observation": super().observe(), "action_mask": (np.arange(4) // 2 == self.cue).astype(np.int8)}


class Gives(Cue):
    """Observes `usual`, but `odd` as the fourth observation of each episode, from frame `after` on."""

    def __init__(self, space, usual, odd, after=0):
        self.observation_space, self.usual, self.odd, self.after = space, usual, odd, after
        self.frames = 0

    def observe(self):
        self.frames += 1
        return self.odd if self.t == 3 and self.frames > self.after else self.usual


class GlobalGenerator(Cue):
    def pay(self, action):
        return random.random()


class Months(Gives):
    def __init__(self):
        super().__init__(spaces.Discrete(12), 1, 12)
