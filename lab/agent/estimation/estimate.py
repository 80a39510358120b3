"""A policy's discounted return, from the episodes that it did not learn from."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from lab.agent.acting import initial_states
from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.datasets.reading import read_steps
from lab.agent.estimation.coverage import unfamiliarity
from lab.agent.estimation.fitted_q import STUDENT_T, fitted_values
from lab.agent.estimation.transitions import transitions_of
from lab.agent.memory.recorded import Recorded, Steps
from lab.agent.policy.trained import Policy
from lab.agent.records import select
from lab.agent.training.offline import hold_out
from lab.env.config import EnvConfig
from lab.util.errors import InputError, NotFiniteError
from lab.util.seeding import derive_seed, preserved_global_random

logger = logging.getLogger(__name__)

FEW_EPISODES = 10
NONE_HELD_OUT = (
    "no episodes were held out, so the estimate uses all those that the policy learnt from, and may flatter it. "
    "Train with dataset.validation_split, or give other data with --set dataset.path=PATH"
)
SAME_FILES = (
    "this data comes from files that the policy learnt from, so the estimate may use those episodes, and flatter it. "
    "Give new episodes in a file of their own"
)


def estimate_value(
    policy: Policy,
    agent: AgentConfig,
    config: DatasetConfig,
    learnt_from: DatasetConfig | None,
    env: EnvConfig | None,
    seed: int,
    between_steps: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Judge by the data of `config`. It counts as held out, unless the policy `learnt_from` it or its files."""
    check_policy(policy)
    dataset, gamma, warnings = config.open(), agent.algorithm.gamma, []
    if not dataset.schema.has_rewards:
        raise InputError("dataset.path: the data has no rewards, so no return can be estimated")
    in_own_units = config.model_copy(update={"reward_shift": 0.0, "reward_scale": None})
    recorded = read_steps(dataset, in_own_units, policy, needs_rewards=True, env=env)
    steps = _ended_where_unknown(recorded.steps, np.array([episode.terminated is None for episode in dataset]))
    held_out = True
    if learnt_from is not None and learnt_from.fingerprint == dataset.fingerprint:
        episodes = _held_out_episodes(recorded, learnt_from, agent)
        held_out = len(episodes) > 0
        steps = select(steps, np.isin(steps.episode, episodes)) if held_out else steps
        warnings += [] if held_out else [NONE_HELD_OUT]
    elif learnt_from is not None and (learnt_from.names_a_file_of(dataset) or learnt_from.has_a_copy_at(config)):
        held_out = False
        warnings.append(SAME_FILES)
    data = transitions_of(policy, recorded, steps, gamma)
    count = int(data.is_first.sum())
    if count < FEW_EPISODES:
        warnings.append(f"the number of episodes, {count}, is too small for the interval to be trusted")
    if policy.masked:
        warnings.append("a dataset holds no action masks, so the policy is judged as if all actions were allowed")
    if unlike := unfamiliarity(data, policy.actions, np.random.default_rng(derive_seed(seed, "coverage"))):
        warnings.append(unlike)
    with preserved_global_random():
        values = fitted_values(data, policy.actions, seed, between_steps)
    if not np.isfinite(values).all():
        raise NotFiniteError(f"The fitted values are NaN or infinite; {unlike or 'the data cannot judge this policy'}")
    for warning in warnings:
        logger.warning("%s", warning)
    mean, margin = float(values.mean()), float(STUDENT_T * values.std(ddof=1))
    logged = float(steps.reward @ gamma ** (steps.row - steps.first_row)) / count
    returns = {"estimate": mean, "low": mean - margin, "high": mean + margin, "logged": logged, "gamma": gamma}
    basis = {"episodes": count, "held_out": held_out, "data": config.paths, "fingerprint": dataset.fingerprint}
    return returns | basis | {"warnings": warnings}


def check_policy(policy: Policy) -> None:
    if type(policy) is not Policy or policy.module is None or initial_states(policy.modules, 1):
        raise InputError("estimate needs a policy that acts on its observations alone: not a random or recurrent one")
    if policy.observations.images and policy.network is None:
        raise InputError("estimate reads pictures through the policy's encoder, and this policy does not name one")


def _ended_where_unknown(steps: Steps, unknown: np.ndarray) -> Steps:
    """Where a format does not say how episodes end, their last rewards must still count."""
    last = np.append(np.diff(steps.episode) != 0, True)
    return steps._replace(terminal=steps.terminal | (last & unknown[steps.episode]))


def _held_out_episodes(recorded: Recorded, config: DatasetConfig, agent: AgentConfig) -> np.ndarray:
    if not agent.offline:
        return np.zeros(0, int)
    return hold_out(recorded.select(config.subsample, agent.bootstraps), config, agent.bootstraps)[1].episode
