"""A tiny world of pictures, and a spec that models it in a second."""

import gymnasium as gym
import numpy as np

from lab.spec.overrides import with_values

SIDE = 12


class Dot(gym.Env):
    """A dot that earns more the further right it is pushed. Episodes differ in length."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, continuous=False, masked=False, render_mode=None):
        self._masked = masked
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = gym.spaces.Box(0.0, 2.0, (1,)) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place, self._left = self.np_random.integers(3, 9), self.np_random.integers(4, 9)
        return self.render(), self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        self._place = np.clip(self._place + np.asarray(action).item() - 1, 0, SIDE - 1)
        self._left -= 1
        return self.render(), float(self._place) / SIDE, self._left == 0, False, self._info()

    def _info(self):
        return {"action_mask": np.arange(3) != self._left % 3} if self._masked else {}

    def render(self):
        frame = np.zeros(self.observation_space.shape, np.uint8)
        frame[4:8, round(self._place)] = (255, 128, 0)
        return frame


class InTuple(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Tuple([env.action_space])

    def action(self, action):
        return action[0]


def tiny(values=None):
    spec = {
        "name": "tiny",
        "agent": {
            "algorithm": {"name": "WorldModel"},
            "rollouts": {"episodes": 8},
            "vision": {"latent_size": 3, "channels": [4, 4], "steps": 6, "batch_size": 4},
            "memory": {"hidden_size": 5, "mixtures": 2, "seq_len": 6, "steps": 6, "batch_size": 4},
            "controller": {"population": 4, "episodes": 2, "sigma": 1.0},
        },
        "env": {"name": "tests.world_model.toys:Dot", "max_frame": 130},
        "meta": {"seed": 0, "log_frequency": 20, "final_eval_episodes": 2},
    }
    return with_values(spec, values or {})
