"""What the learner sees in place of raw observations and rewards. Scores and recordings never pass through here."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from lab.runtime.state import State

if TYPE_CHECKING:
    from lab.env.collector import Step
    from lab.env.config import EnvConfig

_EPSILON = 1e-8


class ObservationNormaliser:
    """Standardises each feature by the mean and deviation of all that `update` has seen.

    `mean` and `inverse_std` change in place, so that compiled code can keep views of them.
    """

    def __init__(self, size: int, clip: float | None) -> None:
        self.clip = math.inf if clip is None else float(clip)
        self.mean = np.zeros(size, np.float32)
        self.inverse_std = np.ones(size, np.float32)
        self._count = 0
        self._mean = np.zeros(size)
        self._squares = np.zeros(size)  # summed squared deviations from the mean

    def update(self, features: np.ndarray) -> None:
        """Take in a batch of shape (N, size), by Welford's update."""
        self._count += len(features)
        values = (features[0] if len(features) == 1 else features).astype(np.float64)
        before = values - self._mean
        if values.ndim == 1:  # sums over one row would double the cost
            self._mean += before / self._count
            self._squares += before * (values - self._mean)
        else:
            self._mean += np.add.reduce(before) / self._count
            self._squares += np.add.reduce(before * (values - self._mean))
        self._publish()

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = features.astype(np.float32)
        scaled -= self.mean
        scaled *= self.inverse_std
        return np.minimum(np.maximum(scaled, -self.clip, out=scaled), self.clip, out=scaled)

    def state_dict(self) -> State:
        return {"count": self._count, "mean": self._mean.copy(), "squares": self._squares.copy()}

    def load_state_dict(self, state: State) -> None:
        self._count = int(state["count"])
        self._mean[:], self._squares[:] = state["mean"], state["squares"]
        self._publish()

    def _publish(self) -> None:
        self.mean[:] = self._mean
        self.inverse_std[:] = (self._squares / self._count + _EPSILON) ** -0.5 if self._count else 1.0


class LearnerView:
    """The reward and the terminal flag to learn from: scaled, then normalised, then clipped; lost lives as ends."""

    def __init__(self, config: EnvConfig, gamma: float, num_envs: int) -> None:
        clip = config.clip_reward
        self._bounds = clip if clip is None or isinstance(clip, tuple) else (-clip, clip)
        self._scale = config.reward_scale
        self._normalises = config.normalize_reward
        self._ends_on_lost_life = config.terminal_on_life_loss
        self._reshapes = self._normalises or self._scale is not None or clip is not None
        self._gamma = gamma
        self._returns = [0.0] * num_envs  # discounted, of each copy's episode so far
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    def __call__(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) float32 rewards and the (N,) flags of steps after which nothing is bootstrapped."""
        terminal = step.terminated
        if self._ends_on_lost_life and step.life_lost is not None:
            terminal = terminal | step.life_lost
        if not self._reshapes:
            return step.reward.astype(np.float32), terminal

        reward = step.reward
        if self._scale is not None:
            reward = np.sign(reward) if isinstance(self._scale, str) else reward * self._scale
        if self._normalises:
            reward = reward / self._track_deviation(reward.tolist(), terminal.tolist(), step.truncated.tolist())
        if self._bounds is not None:
            reward = np.minimum(np.maximum(reward, self._bounds[0]), self._bounds[1])
        return reward.astype(np.float32), terminal

    def restart(self, copies: np.ndarray) -> None:
        """Forget the running episodes of the copies flagged in an (N,) array."""
        self._returns = [0.0 if flag else value for value, flag in zip(self._returns, copies, strict=True)]

    def state_dict(self) -> State:
        return {"returns": np.array(self._returns), "moments": np.array([self._count, self._mean, self._squares])}

    def load_state_dict(self, state: State) -> None:
        self._returns = state["returns"].tolist()
        count, self._mean, self._squares = state["moments"].tolist()
        self._count = int(count)

    def _track_deviation(self, rewards: list[float], terminal: list[bool], truncated: list[bool]) -> float:
        """Plain floats: for the usual numbers of copies they are quicker than NumPy's calls."""
        returns, count, mean, squares = self._returns, self._count, self._mean, self._squares
        for copy, reward in enumerate(rewards):
            value = returns[copy] * self._gamma + reward
            returns[copy] = 0.0 if terminal[copy] or truncated[copy] else value
            count += 1
            before = value - mean
            mean += before / count
            squares += before * (value - mean)
        self._count, self._mean, self._squares = count, mean, squares
        # Until returns have varied there is no scale to divide by.
        return math.sqrt(squares / count + _EPSILON) if squares > 0 else 1.0
