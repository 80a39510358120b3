"""Recording any Gymnasium environment, whatever drives it."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from lab.experience.episode import Step
from lab.experience.recording.recorder import Recorder
from lab.experience.spaces import space_fields
from lab.experience.uris import Location
from lab.util.trees import Tree, map_tree


class RecordEpisodes(gym.Wrapper):
    """Records into `folder`, or into RAM if that is None. The options are those of `Recorder`."""

    def __init__(self, env: gym.Env, folder: Location | None = None, **options: Any) -> None:
        super().__init__(env)
        self.recorder = Recorder(folder, env.observation_space, env.action_space, **options)
        self._observation_fields = space_fields(env.observation_space)
        self._action_fields = space_fields(env.action_space)
        self._observation: Tree = None  # None between episodes

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._observation is not None:
            self.recorder.restart([0])
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation = _batch_of_one(self._observation_fields, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        taken = _batch_of_one(self._action_fields, action)
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if self._observation is not None:
            after, ended = _batch_of_one(self._observation_fields, observation), bool(terminated or truncated)
            rewards, flags = np.array(reward).reshape(1), (np.array([terminated]), np.array([truncated]))
            step = Step(self._observation, taken, rewards, after, *flags, None, None, None, [dict(info)], ended)
            self.recorder.observe(step)
            self._observation = None if ended else after
        return result

    def flush(self) -> None:
        """Write every episode that has ended."""
        self.recorder.flush()

    def close(self) -> None:
        try:
            self.recorder.close()
        finally:
            super().close()


def _batch_of_one(fields: Tree, value: Tree) -> Tree:
    """A copy, since an environment or an agent may reuse its arrays."""
    return map_tree(lambda field, leaf: np.array([leaf], dtype=field.dtype), fields, value)
