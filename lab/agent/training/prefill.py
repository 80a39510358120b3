"""Filling an online agent's replay from a dataset, as if its own environments had taken those steps."""

import logging
import math

import numpy as np

from lab.agent.algorithms.base import Algorithm
from lab.agent.algorithms.off_policy import OffPolicy
from lab.agent.datasets.config import DatasetConfig
from lab.agent.datasets.reading import read_steps
from lab.agent.memory.recorded import Steps
from lab.agent.records import VECTOR, Transition, select
from lab.env.config import EnvConfig
from lab.env.normalisers import RewardTransform

logger = logging.getLogger(__name__)

STEPS_AT_ONCE = 256


def fill_replay(algorithm: Algorithm, config: DatasetConfig, transform: RewardTransform, env: EnvConfig) -> None:
    """Add the dataset's steps. They count towards `training_start_step`, and the normalisers learn from them."""
    assert isinstance(algorithm, OffPolicy)
    setup, replay, num_envs = algorithm.setup, algorithm.replay, algorithm.setup.num_envs
    recorded = read_steps(config.open(), config, setup, needs_rewards=True, env=env)
    steps = recorded.select(config.subsample, bootstrapped=True)
    if (count := len(steps.row)) > replay.capacity:
        logger.warning("agent.memory.max_size leaves room for the last %d of %d steps", replay.capacity, count)
        steps = select(steps, slice(-replay.capacity, None))
    steps, starts = _interleaved(steps, num_envs)
    rewards, terminals = (column.reshape(-1, num_envs) for column in (steps.reward, steps.terminal))
    ended = np.append(starts[num_envs:], np.ones(num_envs, bool)).reshape(rewards.shape)
    rewards = np.concatenate([transform.apply(*row) for row in zip(rewards, terminals, ended, strict=True)])
    steps, size = steps._replace(reward=rewards), math.ceil(STEPS_AT_ONCE / num_envs) * num_envs
    for rows in (slice(start, start + size) for start in range(0, len(starts), size)):
        part = select(steps, rows)
        before, after = recorded.seen(part), recorded.seen(part, after=True)
        if (normaliser := setup.observations.normaliser) is not None:
            normaliser.update(recorded.features[VECTOR][part.row])
        # A dataset does not say what was forbidden.
        mask = np.ones((len(part.row), sum(setup.actions.choices)), bool) if setup.masked else None
        results = part.reward, part.terminal, ended.ravel()[rows]
        replay.add(Transition(before, before, mask, starts[rows], part.action, None, *results, after, after, mask))
    logger.info("The replay starts with %d recorded steps", len(replay))


def _interleaved(steps: Steps, num_envs: int) -> tuple[Steps, np.ndarray]:
    """Give each environment an equal run of consecutive steps, wrapping around at the end, and interleave the runs.

    Also flag the steps that do not follow from that environment's step before.
    """
    count = len(steps.row)
    indices = np.arange(math.ceil(count / num_envs) * num_envs).reshape(num_envs, -1).T % count
    starts = np.ones(indices.shape, bool)
    starts[1:] = (np.diff(steps.row[indices], axis=0) != 1) | (np.diff(steps.episode[indices], axis=0) != 0)
    return select(steps, indices.ravel()), starts.ravel()
