"""`meta.baselines`: hand-written rules, played on the same episodes as a policy."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lab.env.actors import Actor, FunctionActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.evaluation.held_out import spaces_of
from lab.results.evaluations import Baseline
from lab.util.errors import LabError, naming
from lab.util.imports import import_object

log = logging.getLogger(__name__)

Episodes = list[dict[str, Any]]


def returns_of(episodes: Episodes) -> list[float]:
    return [float(episode["total_reward"]) for episode in episodes]


def baseline_actors(baselines: Mapping[str, Any], env: EnvConfig) -> dict[str, FunctionActor]:
    if not baselines:
        return {}
    action_space = spaces_of(env)[1]
    with naming("meta.baselines"):
        functions = {name: import_object(path) for name, path in baselines.items()}
    return {name: FunctionActor(each, action_space, f"meta.baselines.{name}") for name, each in functions.items()}


def check_baselines(baselines: Mapping[str, Any], env: EnvConfig) -> None:
    """Have each act once, so that a mistake does not wait for the end of training."""
    for actor in baseline_actors(baselines, env).values():
        with Collector(env, 0, 1) as collector:
            actor.act_batch(collector.observation, collector.mask, np.ones(1, bool))


def compare(actors: Mapping[str, Actor], play: Callable[[Actor], Episodes], played: Episodes) -> dict[str, Baseline]:
    """Play each baseline as the policy `played`. One that fails is left out, since the policy's score still stands."""
    compared = {}
    for name, actor in actors.items():
        try:
            returns = returns_of(play(actor))
            compared[name] = Baseline.of(returns, np.subtract(returns_of(played), returns).tolist())
        except LabError as error:
            log.warning("the baseline %s is left out: %s", name, error)
    return compared
