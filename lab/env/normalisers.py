"""Normalising observations and rewards for learning. Scores and recordings use the raw ones."""

import math
from dataclasses import asdict, astuple

import numpy as np

from lab.env.config import EnvConfig
from lab.experience.episode import Step
from lab.maths.moments import RunningMoments
from lab.runtime.state import State

EPSILON = 1e-8


class ObservationNormaliser:
    """Standardises each feature by the mean and standard deviation of all that `update` has seen.

    `mean` and `inverse_std` change in place, as recorded steps read them through tensors that share their memory.
    """

    _stand_in: tuple[slice, slice] | None = None

    def __init__(self, size: int, clip: float | None) -> None:
        self.clip = math.inf if clip is None else float(clip)
        self.mean = np.zeros(size, np.float32)
        self.inverse_std = np.ones(size, np.float32)
        self._moments = RunningMoments(0, np.zeros(size), np.zeros(size))

    def also_cover(self, columns: slice, source: slice) -> None:
        """Count each row a second time, with the values of `source` in `columns`."""
        self._stand_in = columns, source

    def update(self, features: np.ndarray) -> None:
        """Take in a batch of shape (N, size)."""
        if self._stand_in is not None:
            (columns, source), count = self._stand_in, len(features)
            features = np.concatenate([features, features])
            features[count:, columns] = features[count:, source]
        if len(features) == 1:
            self._moments.add_each((features[0].astype(np.float64),))
        else:
            self._moments.add_batch(features.astype(np.float64))
        self._publish()

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = features.astype(np.float32)
        scaled -= self.mean
        scaled *= self.inverse_std
        return np.minimum(np.maximum(scaled, -self.clip, out=scaled), self.clip, out=scaled)

    def state_dict(self) -> State:
        return asdict(self._moments)

    def load_state_dict(self, state: State) -> None:
        moments = self._moments
        moments.count, moments.mean[:], moments.squares[:] = int(state["count"]), state["mean"], state["squares"]
        self._publish()

    def _publish(self) -> None:
        moments = self._moments
        self.mean[:] = moments.mean
        self.inverse_std[:] = (moments.squares / moments.count + EPSILON) ** -0.5 if moments.count else 1.0


class RewardTransform:
    """The reward and the terminal flag to learn from: scaled, then normalised, then clipped; lost lives as ends."""

    def __init__(self, config: EnvConfig, gamma: float, num_envs: int) -> None:
        clip = config.clip_reward
        self._bounds = clip if clip is None or isinstance(clip, tuple) else (-clip, clip)
        self._scale = config.reward_scale
        self._normalises = config.normalize_reward
        self._ends_on_lost_life = config.terminal_on_life_loss
        self._gamma = gamma
        self._returns = [0.0] * num_envs  # discounted, of each environment's episode so far
        self._moments = RunningMoments()  # of those returns

    def __call__(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) float32 rewards and the (N,) flags of steps after which nothing is bootstrapped."""
        terminal = step.terminated
        if self._ends_on_lost_life and step.life_lost is not None:
            terminal = terminal | step.life_lost
        return self.apply(step.reward, terminal, step.truncated), terminal

    def apply(self, reward: np.ndarray, terminal: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """Transform one reward of each environment."""
        if self._normalises:
            self._follow_returns(self._scaled(reward), terminal, truncated)
        return self.rescale(reward)

    def rescale(self, reward: np.ndarray) -> np.ndarray:
        """Transform any rewards by the statistics so far, which stay as they are."""
        reward = self._scaled(reward)
        if self._normalises:
            reward = reward / self.return_std
        if self._bounds is not None:
            reward = np.minimum(np.maximum(reward, self._bounds[0]), self._bounds[1])
        return reward.astype(np.float32)

    @property
    def return_std(self) -> float:
        """What `normalize_reward` divides by. Until returns have varied there is no scale."""
        moments = self._moments
        return math.sqrt(moments.squares / moments.count + EPSILON) if moments.squares > 0 else 1.0

    def restart(self, restarted: np.ndarray) -> None:
        """Forget the running episodes of the environments flagged in an (N,) array."""
        self._returns = [0.0 if flag else value for value, flag in zip(self._returns, restarted, strict=True)]

    def state_dict(self) -> State:
        return {"returns": np.array(self._returns), "moments": np.array(astuple(self._moments))}

    def load_state_dict(self, state: State) -> None:
        self._returns = state["returns"].tolist()
        count, mean, squares = state["moments"].tolist()
        self._moments = RunningMoments(int(count), mean, squares)

    def _scaled(self, reward: np.ndarray) -> np.ndarray:
        if self._scale is None:
            return reward
        return np.sign(reward) if isinstance(self._scale, str) else reward * self._scale

    def _follow_returns(self, rewards: np.ndarray, terminal: np.ndarray, truncated: np.ndarray) -> None:
        """Plain floats: for the usual numbers of environments they are quicker than NumPy's calls."""
        returns, moments, values = self._returns, self._moments, []
        ended, cut = terminal.tolist(), truncated.tolist()
        for index, reward in enumerate(rewards.tolist()):
            values.append(value := returns[index] * self._gamma + reward)
            returns[index] = 0.0 if ended[index] or cut[index] else value
        moments.add_each(values)


class BatchedRewardTransform(RewardTransform):
    """The same for a batched environment: with no loop over its sub-environments, and leaving out their reset rows."""

    _idle: np.ndarray | None = None

    def __call__(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        self._idle = step.idle
        return super().__call__(step)

    def _follow_returns(self, rewards: np.ndarray, terminal: np.ndarray, truncated: np.ndarray) -> None:
        values = np.multiply(self._returns, self._gamma) + rewards
        self._returns = np.where(terminal | truncated, 0.0, values).tolist()
        self._moments.add_batch(values if self._idle is None else values[~self._idle])
