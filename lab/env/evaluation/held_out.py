"""The `eval_env` block of a spec: keys that are merged over `env` for every evaluation."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.spaces import space_leaves
from lab.util.dicts import merge
from lab.util.errors import InputError, naming

# A policy carries its own normaliser and history, and scores are always of raw rewards and whole episodes.
TRAINING_KEYS = (
    *("max_frame", "normalize_obs", "clip_obs", "frame_op", "frame_op_len"),
    *("reward_scale", "normalize_reward", "clip_reward", "terminal_on_life_loss"),
)


def merged_over(env: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the block to evaluate in. `kwargs: null` drops the training's arguments, for another class."""
    for key in TRAINING_KEYS:
        if key in changes and changes[key] != env.get(key):
            raise InputError(f"{key} has no bearing on an evaluation; set it in `env` alone")
    block = merge(env, changes)
    return block | {"kwargs": block.get("kwargs") or {}}


def spaces_of(config: EnvConfig) -> tuple[Space, Space]:
    with closing(make_env(config)) as env:
        return env.observation_space, env.action_space


def require_spaces(config: EnvConfig, observation_space: Space, action_space: Space) -> None:
    """Refuse an environment in which a policy for these spaces cannot act. Observations' bounds may differ."""
    with naming("eval_env"):
        observations, actions = spaces_of(config)
        for kind, found, wanted in (
            ("observation", observations, observation_space),
            ("action", actions, action_space),
        ):
            if _outline(found, kind == "action") != _outline(wanted, kind == "action"):
                raise InputError(f"its {kind} space is {found}, and should be that of training, {wanted}")


def require_sizes(config: EnvConfig, observation_space: Space, action_space: Space) -> None:
    """As `require_spaces`, but any bounds and numbers of choices will do, for a policy that is tried elsewhere."""

    def sizes(space: Space) -> set[tuple[str, bool, int]]:
        leaves = space_leaves(space).items()
        return {(path, isinstance(leaf, spaces.Box), math.prod(leaf.shape or ())) for path, leaf in leaves}

    pairs = zip(("observation", "action"), spaces_of(config), (observation_space, action_space), strict=True)
    for kind, found, wanted in pairs:
        if not sizes(wanted) <= sizes(found):
            raise InputError(f"{config.label} has the {kind} space {found}, and the policy was trained for {wanted}")


def _outline(space: Space, with_bounds: bool) -> dict[str, Any]:
    def outline(leaf: Space) -> Any:
        if not isinstance(leaf, spaces.Box):
            return leaf
        bounds = np.array([leaf.low, leaf.high], np.float32).tolist() if with_bounds else None
        return leaf.shape, leaf.dtype.kind, bounds

    return {path: outline(leaf) for path, leaf in space_leaves(space).items()}
