"""SARSA (Rummery and Niranjan, 1994): action values of the exploring policy itself, from fresh steps."""

from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from lab.agent.algorithms.base import Algorithm, AlgorithmConfig, Setup
from lab.agent.algorithms.exploration import ExplorationConfig, explore
from lab.agent.answers import Answers
from lab.agent.memory.config import RolloutConfig
from lab.agent.memory.rollout import rollout_for
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.optimiser import Optimiser
from lab.agent.records import Choice, Features, Transition, select
from lab.spec.config import PositiveCount


class SARSAConfig(ExplorationConfig, AlgorithmConfig):
    training_frequency: PositiveCount = 16
    """Vector steps per update, or episodes with `OnPolicyReplay`."""


class SARSA(Algorithm):
    Config = SARSAConfig
    config: SARSAConfig
    Memory = RolloutConfig
    defaults = {
        "net": {
            "hid_layers": [64],
            "hid_layers_activation": "SELU",
            "clip_grad_val": 0.5,
            "optim_spec": {"name": "RMSprop", "lr": 5e-3},
        }
    }
    action_spaces = (spaces.Discrete,)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actions = setup.discrete_actions
        self.rollout = rollout_for(setup.memory, setup.num_envs, self.config.training_frequency)
        self.rollout.check_room(setup.observations)
        self.actor = setup.actor(0, self.actions.choices[0])
        self.optimiser = Optimiser(self.actor.parameters(), setup.net)
        self.value_loss = ValueLoss(setup.net.loss_spec)
        self.step = self.captured(self._step)

    def act(self, observation: Features, mask: np.ndarray | None) -> Choice:
        values = self.acting_outputs(observation)
        return Choice(explore(values, mask, self.actions, self.config, self.frame, self.rng), values)

    def make_answers(self) -> Answers:
        return {"q_values": lambda asked: asked.outputs}

    def observe(self, transition: Transition) -> bool:
        return self.rollout.add(transition)

    def update(self) -> dict[str, Any]:
        steps = self.rollout.take()
        with self.evaluating():
            # Where the next action was never taken, draw the one that would have been.
            would_be = self.act(steps.cut_observation, steps.cut_mask)
        next_value = steps.next_values(_chosen(Choice(steps.action, steps.outputs)), _chosen(would_be))
        target = (steps.reward + self.config.gamma * next_value * ~steps.terminal).ravel()
        samples = steps.observation, steps.action, target
        samples = samples if steps.rows is None else select(samples, steps.rows)
        (observation, action, target), weight = self.tensors(self.padded(samples))
        loss = self.step(self.augment(observation), action, target, weight)
        self.count_step()
        return {"loss": loss}

    def _step(self, observation: Features, action: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        value = self.actor(observation).gather(1, action)[:, 0]
        loss = (weight * self.value_loss(value, target)).sum()
        self.optimiser.descend(loss)
        return loss.detach()


def _chosen(choice: Choice) -> np.ndarray:
    return np.take_along_axis(np.asarray(choice.outputs), choice.action, axis=1)[:, 0]
