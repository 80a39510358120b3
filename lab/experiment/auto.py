"""Replacing the algorithm `Auto` by its recipe, beneath the keys that the spec sets itself."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pydash
from pydantic import ConfigDict

from lab.agent.actions import describe_actions
from lab.agent.algorithms import AUTO, algorithm_class
from lab.agent.config.recipes import Recipe, Task, recipe_for
from lab.agent.nets.config import net_kind
from lab.agent.observations import Observations
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.making import time_limit
from lab.spec.config import Config
from lab.spec.names import find_name, suggest
from lab.util.dicts import flatten
from lab.util.mode import lab_mode
from lab.util.seeding import preserved_global_random

log = logging.getLogger(__name__)

_CHOSEN_FROM = ("agent.algorithm.name", "env.name", "env.max_frame", "env.num_envs")
_ENV_KEYS = ("normalize_obs", "clip_obs", "normalize_reward", "clip_reward")  # a recipe's, and those that follow them


@dataclass(frozen=True)
class Written:
    """A spec's `agent` and `env` blocks from before `Auto` was replaced. They do not make two specs unequal."""

    blocks: dict[str, Any] = field(default_factory=dict, compare=False)
    resolved: tuple[Any, ...] = field(default=(), compare=False)  # what they became

    def own_keys(self) -> list[str] | None:
        """Return the paths that the spec sets over the recipe, or None if it did not name `Auto`."""
        if not self.blocks:
            return None
        agent = {key: block for key, block in self.blocks["agent"].items() if block}
        env = {key: value for key, value in dict(self.blocks["env"]).items() if key in _ENV_KEYS and value is not None}
        return sorted(flatten({"agent": agent, "env": env}).keys() - {"agent.algorithm.name", "env"})


class _WithEnv(Config):
    model_config = ConfigDict(extra="ignore")
    env: EnvConfig


def is_auto(name: Any) -> bool:
    return find_name(name, [AUTO]) is not None


def names_auto(data: Any) -> bool:
    return isinstance(data, Mapping) and is_auto(pydash.get(data, "agent.algorithm.name"))


def with_recipe(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return a spec that names `Auto` as one that names an algorithm. The environment is built, to see its spaces."""
    _check_search(data.get("search"))
    env = _WithEnv.model_validate(data).env
    recipe = recipe_for(_task(env))
    if env.atari is not None:  # whose rewards are clipped instead
        del recipe["env"]["normalize_reward"]
    name = recipe["agent"]["algorithm"]["name"]
    keys = algorithm_class(name).Config.model_fields
    if unknown := [key for key in data["agent"]["algorithm"] if key not in keys]:
        raise ValueError(
            f"agent.algorithm.{unknown[0]}: {AUTO} is {name} for this environment, which has no such key; "
            f"{suggest(str(unknown[0]), keys)}"
        )
    return _beneath(data, recipe)


def as_in_run(data: Mapping[str, Any], saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a spec that resumes a run. There `Auto` stands for what it did at the start, whatever the budget now."""
    if not (names_auto(data) and saved.get("env")):
        return data
    log.info("%s stays as saved: %s, with its schedules", AUTO, saved["agent"]["algorithm"]["name"])
    return _beneath(
        data, {"agent": pydash.omit(saved["agent"], "warm_start"), "env": pydash.pick(saved["env"], *_ENV_KEYS)}
    )


def _task(env: EnvConfig) -> Task:
    if env.max_frame is None:
        raise ValueError("env.max_frame, the number of frames to train for, is required")
    with lab_mode("check"), preserved_global_random(), Collector(env, seed=0, num_envs=1) as collector:
        observations, actions = Observations(collector.observation_space), describe_actions(collector.action_space)
    limit = time_limit(env)
    return Task(observations, actions, limit and limit // env.action_repeat, env.max_frame, env.num_envs)


def _check_search(search: Any) -> None:
    for key in search if isinstance(search, Mapping) else ():
        if (path := str(key).partition("__")[0]) in _CHOSEN_FROM:
            raise ValueError(
                f"search.{key}: {AUTO} is chosen once for a whole search, so {path} cannot differ between its trials; "
                "compare such specs as `variants`"
            )


def _beneath(data: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    agent = {key: block for key, block in data["agent"].items() if block is not None}
    agent["algorithm"] = {key: value for key, value in agent["algorithm"].items() if key != "name"}
    if isinstance(env := data.get("env"), Mapping):
        env = {key: value for key, value in env.items() if value is not None or not key.startswith("normalize_")}
    return {**data, "agent": _merged(recipe["agent"], agent), "env": _merged(recipe["env"], env)}


def _merged(recipe: Any, given: Any) -> Any:
    """A block of another kind than the recipe's inherits only what every kind has."""
    if not (isinstance(recipe, Mapping) and isinstance(given, Mapping)):
        return given
    if "name" in given and "name" in recipe and not find_name(given["name"], [recipe["name"]]):
        recipe = pydash.pick(recipe, "lr", "batch_size", "max_size")
    if "type" in given and "optim_spec" in recipe:
        recipe = pydash.pick(recipe, *net_kind(given["type"])[1].model_fields)
    return {**recipe, **{key: _merged(recipe.get(key), value) for key, value in given.items()}}
