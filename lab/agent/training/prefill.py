"""Filling an online agent's replay from a dataset, as if its own copies of the environment had taken those steps."""

import logging
import math

import numpy as np

from lab.agent.algorithms.base import Algorithm
from lab.agent.algorithms.off_policy import OffPolicy
from lab.agent.datasets.config import DatasetConfig
from lab.agent.datasets.reading import learner_rewards, read_steps
from lab.agent.memory.recorded import Steps
from lab.agent.records import VECTOR, Transition, select
from lab.env.config import EnvConfig
from lab.env.normalisers import LearnerView

logger = logging.getLogger(__name__)

STEPS_AT_ONCE = 256


def fill_replay(algorithm: Algorithm, config: DatasetConfig, view: LearnerView, env: EnvConfig | None = None) -> None:
    """Add the dataset's steps. They count towards `training_start_step`, and the normalisers learn from them."""
    assert isinstance(algorithm, OffPolicy)
    setup, replay = algorithm.setup, algorithm.replay
    recorded = read_steps(config.open(), config, setup, needs_rewards=True, env=env)
    steps = recorded.select(config.subsample, bootstrapped=True)
    if (count := len(steps.row)) > replay.capacity:
        logger.warning("agent.memory.max_size leaves room for the last %d of %d steps", replay.capacity, count)
        steps = select(steps, slice(-replay.capacity, None))
    steps, starts = _dealt(steps, setup.copies)
    rewards, terminals = (column.reshape(-1, setup.copies) for column in (steps.reward, steps.terminal))
    ended = np.append(starts[setup.copies :], np.ones(setup.copies, bool)).reshape(rewards.shape)
    rewards = np.concatenate([learner_rewards(view, *row) for row in zip(rewards, terminals, ended, strict=True)])
    steps, size = steps._replace(reward=rewards), math.ceil(STEPS_AT_ONCE / setup.copies) * setup.copies
    for rows in (slice(start, start + size) for start in range(0, len(starts), size)):
        part = select(steps, rows)
        before, after = recorded.seen(part), recorded.seen(part, after=True)
        if (normaliser := setup.observations.normaliser) is not None:
            normaliser.update(recorded.features[VECTOR][part.row])
        # A dataset does not say what was forbidden.
        mask = np.ones((len(part.row), sum(setup.discrete_actions.choices)), bool) if setup.masked else None
        outcome = part.reward, part.terminal, ended.ravel()[rows]
        replay.add(Transition(before, before, mask, starts[rows], part.action, None, *outcome, after, after, mask))
    logger.info("The replay starts with %d recorded steps", len(replay))


def _dealt(steps: Steps, copies: int) -> tuple[Steps, np.ndarray]:
    """Give each copy an equal run of consecutive steps, the last going on from the first, and interleave the runs.

    Also flag the steps that do not follow from that copy's step before.
    """
    count = len(steps.row)
    places = np.arange(math.ceil(count / copies) * copies).reshape(copies, -1).T % count
    starts = np.ones(places.shape, bool)
    starts[1:] = (np.diff(steps.row[places], axis=0) != 1) | (np.diff(steps.episode[places], axis=0) != 0)
    return select(steps, places.ravel()), starts.ravel()
