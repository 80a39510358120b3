"""A batched environment of one member, for whatever plays a single episode at a time: videos, recordings, checks."""

from typing import Any

import gymnasium as gym
import numpy as np

from lab.env.batched.making import make_batched
from lab.env.batched.stepping import Members, Seen
from lab.env.config import EnvConfig
from lab.env.spaces import batch_leaves, nest_leaves


class OneMember(gym.Env):
    """Every episode begins with a reset of the whole, so it makes no difference how members reset themselves."""

    def __init__(self, config: EnvConfig, render_mode: str | None) -> None:
        env = make_batched(config, 1, render_mode)
        self._members = Members(env, config.label)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.metadata, self.render_mode = env.metadata, render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._only(self._members.reset(seed))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        outcome = self._members.step(nest_leaves(space, (leaf[None] for leaf in batch_leaves(space, action).values())))
        observation, info = self._only(outcome.reached)
        return observation, outcome.reward.item(), outcome.terminated.item(), outcome.truncated.item(), info

    def render(self) -> Any:
        pictures = self._members.env.render()
        return None if pictures is None else np.asarray(pictures[0])

    def close(self) -> None:
        self._members.env.close()

    def _only(self, seen: Seen) -> tuple[Any, dict[str, Any]]:
        return self._members.layout.join([leaf[0] for leaf in seen.leaves]), seen.infos[0]
