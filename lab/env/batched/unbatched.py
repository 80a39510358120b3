"""A `VectorEnv` of one as a plain environment, for what plays an episode at a time: videos, recordings, checks."""

from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.batched.making import make_batched
from lab.env.batched.stepping import CheckedVectorEnv, Observed
from lab.env.config import EnvConfig
from lab.env.spaces import batch_leaves, nest_leaves


class Unbatched(gym.Env):
    """Every episode begins with a reset of the whole, so its autoreset mode makes no difference."""

    def __init__(self, config: EnvConfig, render_mode: str | None) -> None:
        env = make_batched(config, 1, render_mode)
        self._checked = CheckedVectorEnv(env, config.label)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.metadata, self.render_mode = env.metadata, render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._only(self._checked.reset(seed))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        result = self._checked.step(nest_leaves(space, (leaf[None] for leaf in batch_leaves(space, action).values())))
        observation, info = self._only(result.reached)
        return observation, result.reward.item(), result.terminated.item(), result.truncated.item(), info

    def render(self) -> Any:
        pictures = self._checked.env.render()
        return None if pictures is None else np.asarray(pictures[0])

    def close(self) -> None:
        self._checked.env.close()

    def _only(self, seen: Observed) -> tuple[Any, dict[str, Any]]:
        return self._checked.layout.join([leaf[0] for leaf in seen.leaves]), seen.infos[0]
