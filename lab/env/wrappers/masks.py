"""Putting action masks into `info`, from wherever else an environment gives them."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from lab.env.spaces import choice_counts
from lab.env.spaces.masks import MASK_KEY, observes_mask
from lab.env.wrappers.layers import layers_of


class MaskToInfo(gym.Wrapper):
    """Puts a mask in `info["action_mask"]`, unless one is there. `find` is given the observation."""

    def __init__(self, env: gym.Env, find: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._find = find

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info if MASK_KEY in info else {MASK_KEY: self._find(observation)} | info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if MASK_KEY not in info:  # a finished game may have no moves to list
            info = {MASK_KEY: None if terminated else self._find(observation)} | info
        return observation, reward, terminated, truncated, info

    def action_masks(self) -> Any:
        return self.env.get_wrapper_attr("action_masks")()


def with_masks_in_info(env: gym.Env) -> gym.Env:
    """Honour the other usual ways to give masks: sb3-contrib's method, and RLlib's and PettingZoo's Dict key."""
    layers = layers_of(env)
    for outer, layer in zip([None, *layers], layers, strict=False):  # a wrapper may flatten or stack the key away
        if layer.action_space == env.action_space and observes_mask(layer.observation_space, layer.action_space):
            masked = MaskToInfo(layer, lambda observation: observation[MASK_KEY])
            if outer is None:
                return masked
            outer.env = masked
            return env
    owner = next((layer for layer in layers if _takes_nothing(getattr(layer, "action_masks", None))), None)
    if owner is not None and choice_counts(env.action_space) and owner.action_space == env.action_space:
        return MaskToInfo(env, lambda _: owner.action_masks())
    return env


def _takes_nothing(method: Any) -> bool:
    """Tell whether it can be called as sb3-contrib calls it. Any other method of that name is the user's own affair."""
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:  # compiled code may not say
        pass
    return True
