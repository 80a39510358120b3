"""Offline learning as a stage: one batch of a dataset for each gradient step. No environment is ever stepped."""

import logging
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from lab.agent.algorithms.offline import Offline
from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.datasets.fitting import first_action_space, own_action_space
from lab.agent.datasets.reading import offline_rewards, read_steps
from lab.agent.memory.recorded import Steps
from lab.agent.policy.units import measured_units
from lab.agent.records import VECTOR, select
from lab.agent.training.assembly import assemble
from lab.agent.training.learning import LearningStage
from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.normalisers import RewardTransform
from lab.env.spaces.masks import MASK_KEY
from lab.env.wrappers.preprocessing import raw_shapes
from lab.runtime.stage import StageContext
from lab.runtime.state import State
from lab.util.errors import InputError
from lab.util.seeding import derive_seed

logger = logging.getLogger(__name__)

VERSION = 2  # of how data becomes rewards and an action space; a session keeps the one that it began with
MOST_VALIDATION_STEPS = 4096  # evenly spaced, so that a row of the table stays cheap
ROWS_AT_ONCE = 512


class OfflineStage(LearningStage):
    unit = "steps"
    algorithm: Offline

    def __init__(self, agent: AgentConfig, config: DatasetConfig, env: EnvConfig | None, context: StageContext) -> None:
        self.budget, self._seed = config.max_step or 0, context.seed
        self._fingerprint = config.fingerprint
        self._preprocessing: State = {}
        if config.img_pad:
            agent = agent.model_copy(update={"net": agent.net.model_copy(update={"img_pad": config.img_pad})})
        self._build = partial(self._read_and_assemble, agent, config, env, context)
        self._build(VERSION)

    def _read_and_assemble(
        self, agent: AgentConfig, config: DatasetConfig, env: EnvConfig | None, context: StageContext, version: int
    ) -> None:
        self._version, dataset = version, config.open()
        if env is None:
            actions = first_action_space(dataset) if version == 1 else own_action_space(dataset, config.action_clipping)
            spaces, masked = (dataset.observation_space, actions), False
        else:
            spaces, masked, self._preprocessing = _inspect_env(env)
        algorithm: Any = assemble(agent, env, *spaces, context, masked=masked, dataset=config)
        self._replay = replay = algorithm.replay
        replay.recorded = read_steps(dataset, config, algorithm.setup, needs_rewards=algorithm.bootstraps, env=env)
        given = replay.recorded.select(config.subsample, algorithm.bootstraps).reward
        if env is not None and version > 1:
            whole = replay.recorded.steps
            replay.recorded.steps = whole._replace(reward=offline_rewards(whole, env, agent.algorithm.gamma))
        steps = replay.recorded.select(config.subsample, algorithm.bootstraps)
        if env is not None and version == 1:  # which divided by the standard deviation of single rewards
            transform = RewardTransform(env, agent.algorithm.gamma, len(steps.row))
            steps = steps._replace(reward=transform.apply(steps.reward, steps.terminal, steps.terminal))
        self._units = measured_units(given / (config.reward_scale or 1), steps.reward, config.reward_shift)
        replay.steps, self._held_out = hold_out(steps, config, algorithm.bootstraps)
        self._fit_normaliser(algorithm)
        super().__init__(agent, algorithm, context)
        logger.info("Learning from %d steps, with %d held out", len(replay.steps.row), len(self._held_out.row))

    def _fit_normaliser(self, algorithm: Offline) -> None:
        if (normaliser := algorithm.setup.observations.normaliser) is not None:
            rows, vectors = self._replay.steps.row, self._replay.recorded.features[VECTOR]
            for start in range(0, len(rows), ROWS_AT_ONCE):
                normaliser.update(vectors[rows[start : start + ROWS_AT_ONCE]])

    def advance(self, until: int, deadline: float) -> None:
        algorithm = self.algorithm
        while True:
            algorithm.frame += 1
            algorithm.rng = np.random.default_rng((self._seed, algorithm.frame))
            self.update()
            if algorithm.frame >= until or monotonic() >= deadline:
                break
        self.check_weights()
        self.context.stopwatch.lap("updating")

    def metrics(self) -> dict[str, float]:
        return super().metrics() | ({"val_loss": self._validation_loss()} if len(self._held_out.row) else {})

    @torch.no_grad()
    def _validation_loss(self) -> float:
        count, algorithm = len(self._held_out.row), self.algorithm
        indices = np.linspace(0, count, min(count, MOST_VALIDATION_STEPS), endpoint=False, dtype=int)
        losses = [
            algorithm.imitation_loss(algorithm.tensors(self._replay.read(select(self._held_out, part))))
            for part in np.split(indices, range(ROWS_AT_ONCE, len(indices), ROWS_AT_ONCE))
        ]
        return torch.cat(losses).mean().item()

    def policy_state(self) -> State:
        return super().policy_state() | self._preprocessing | {"rewards": self._units}

    def state_dict(self) -> State:
        version = {"version": self._version} if self._version > 1 else {}
        return super().state_dict() | {"fingerprint": self._fingerprint} | version

    def load_state_dict(self, state: State) -> None:
        if state["fingerprint"] != self._fingerprint:
            raise InputError("dataset.path: the data has changed since this session's checkpoint was written")
        if (version := state.get("version", 1)) != self._version:
            self._build(version)
            space = self.algorithm.setup.actions.space
            logger.info("This session keeps the scale of rewards that it began with, and its action space, %s", space)
        super().load_state_dict(state)


def hold_out(steps: Steps, config: DatasetConfig, bootstraps: bool) -> tuple[Steps, Steps]:
    """Hold out whole episodes, as neighbouring steps are nearly the same. Every session holds out the same ones."""
    episodes, share = np.unique(steps.episode), config.validation_share(bootstraps)
    if config.validation_split and len(episodes) < 2:
        raise InputError("dataset.validation_split: whole episodes are held out, and there is only one")
    count = min(max(round(share * len(episodes)), 1), len(episodes) - 1) if share else 0
    order = np.random.default_rng(derive_seed(0, "validation")).permutation(episodes)
    held_out = np.isin(steps.episode, order[:count])
    return select(steps, ~held_out), select(steps, held_out)


def _inspect_env(config: EnvConfig) -> tuple[tuple[Space, Space], bool, State]:
    """Return the environment's spaces, whether it gives action masks, and what a policy needs for raw pictures."""
    with make_env(config) as env:
        masked = env.reset(seed=0)[1].get(MASK_KEY) is not None
    preprocessing = {"image_crop": config.image_crop, "raw_shapes": raw_shapes(env)}
    return (env.observation_space, env.action_space), masked, preprocessing
