"""PQN (Gallici et al., 2025): Q(λ) on fresh rollouts. Layer norm takes the place of replay and a target network."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import Algorithm, AlgorithmConfig, Setup
from lab.agent.algorithms.common.minibatches import (
    Minibatches,
    mean_diagnostics,
    shuffled_minibatches,
    shuffled_sequences,
    stack_diagnostics,
)
from lab.agent.algorithms.exploration import ExplorationConfig, explore
from lab.agent.answers import Answers
from lab.agent.memory.config import RolloutConfig
from lab.agent.memory.rollout import Trajectories, rollout_for
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.optimiser import Optimiser
from lab.agent.records import Choice, Features, Transition, select
from lab.maths.returns import gae
from lab.spec.config import Fraction, PositiveCount


class PQNConfig(ExplorationConfig, AlgorithmConfig):
    lam: Fraction = 0.65
    """Q(λ)'s lambda: 0 gives one-step targets, and 1 follows the rollout's own actions to its end."""
    time_horizon: PositiveCount = 32
    """Vector steps per rollout. An episodic memory waits for as many frames in whole episodes."""
    minibatch_size: PositiveCount = 128
    """Frames per gradient step."""
    training_epoch: PositiveCount = 2
    """Passes over each rollout."""
    sequence_length: PositiveCount = 32
    """With a recurrent network, the most steps that gradients go back through; at most a minibatch or a rollout."""


class Targets(NamedTuple):
    """B steps of a rollout, as arrays or tensors."""

    observation: Features
    action: Any  # (B, 1)
    target: Any  # (B,) for the action's value


class PQN(Algorithm):
    """Q(λ) on parallel environments, with no replay and no target network (Gallici et al., 2025)."""

    Config = PQNConfig
    config: PQNConfig
    Memory = RolloutConfig
    defaults = {"net": {"hid_layers": [128, 128], "layer_norm": True, "clip_grad_val": 10.0}}
    action_spaces = (spaces.Discrete,)
    learns_sequences = True
    logged = ("loss", "q_value")

    def __init__(self, setup: Setup[PQNConfig, RolloutConfig]) -> None:
        super().__init__(setup)
        self.actions = setup.discrete_actions
        length = self.config.time_horizon * (setup.num_envs if setup.memory.episodic else 1)
        self.rollout = rollout_for(setup.memory, setup.num_envs, length, "episode frames")
        self.rollout.check_room(setup.observations)
        self.actor = setup.actor(0, self.actions.choices[0])
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.value_loss = ValueLoss(setup.net.loss_spec)
        self.step = self.captured(stack_diagnostics(self, self._step))
        self._minibatches = Minibatches(self)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        values = self.acting_outputs(observation)
        return Choice(explore(values, mask, self.actions, self.config, self.frame, self.rng), values)

    def make_answers(self) -> Answers:
        return {"q_values": lambda asked: asked.outputs}

    def observe(self, transition: Transition) -> bool:
        return self.rollout.add(transition)

    def lambda_returns(self, steps: Trajectories) -> np.ndarray:
        """Return G = r + γ·((1 - λ)·max Q(s′) + λ·G′) for each row, which is max Q(s) plus its GAE."""
        with torch.no_grad(), self.evaluating():
            cut_values = self.actor(self.tensors(steps.cut_observation)).numpy(force=True)
        value = _highest(np.asarray(steps.outputs), steps.mask).reshape(steps.reward.shape)
        next_value = steps.next_values(value, _highest(cut_values, steps.cut_mask))
        advantage = gae(steps.reward, value, next_value, steps.terminal, steps.cut, self.config.gamma, self.config.lam)
        return (value + advantage).astype(np.float32).ravel()

    def update(self) -> dict[str, Any]:
        steps = self.rollout.take()
        samples = Targets(steps.observation, steps.action, self.lambda_returns(steps))
        samples = samples if steps.rows is None else select(samples, steps.rows)
        step = self._minibatches.of(samples, settings=())
        results = [step(indices) for _ in range(self.config.training_epoch) for indices in self._epoch(samples)]
        self.opt_step += len(results)
        return mean_diagnostics(self, results)

    def _epoch(self, samples: Targets) -> Iterator[np.ndarray]:
        count, size = len(samples.action), self.config.minibatch_size
        if self.actor.recurrent is None:
            return shuffled_minibatches(self.rng, count, size)
        return shuffled_sequences(self.rng, count, self.setup.num_envs, size, self.config.sequence_length)

    def _step(self, samples: Targets) -> dict[str, Tensor]:
        value = self.actor(samples.observation).gather(1, samples.action)[:, 0]
        loss = self.value_loss(value, samples.target).mean()
        self.optimiser.descend(loss)
        return {"loss": loss, "q_value": value.mean()}


def _highest(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The floor is for the end of an episode, where no action may be allowed."""
    return (values if mask is None else np.where(mask, values, values.min())).max(1)
