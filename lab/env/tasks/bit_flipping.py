"""The task that hindsight replay was introduced with (Andrychowicz et al., 2017)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec


class BitFlipping(gym.Env):
    """Turn one random row of bits into another, a flip at a time, in as many steps as there are bits.

    Only the flip that reaches the goal pays, 1, so a policy's mean return is its rate of success.
    """

    def __init__(self, bits: int = 15) -> None:
        row = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(observation=row, achieved_goal=row, desired_goal=row)
        self.action_space = spaces.Discrete(bits)
        self._size = bits

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._bits = self._goal = self.np_random.integers(2, size=self._size, dtype=np.int8)
        while (self._bits == self._goal).all():
            self._goal = self.np_random.integers(2, size=self._size, dtype=np.int8)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._bits[action] ^= 1
        self._steps += 1
        reached = bool(self.compute_terminated(self._bits, self._goal, {}))
        return self._observe(), float(reached), reached, self._steps == self._size, {"is_success": reached}

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info).astype(np.float64)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"observation": self._bits.copy(), "achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}


SPECS = {"BitFlipping-v0": EnvSpec("BitFlipping-v0", f"{__name__}:BitFlipping")}
