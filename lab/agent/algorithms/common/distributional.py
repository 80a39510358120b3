"""What C51, QRDQN and Rainbow have in common: a DQN that learns the distribution of each action's return."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from lab.agent.acting import PolicyModule
from lab.agent.actions import Actions
from lab.agent.algorithms.dqn import DQN
from lab.agent.distributions import masked
from lab.agent.memory.replay import Batch
from lab.agent.nets.network import Dueling, Network
from lab.agent.records import Features


class ExpectedValues(PolicyModule):
    """Scores each choice by the mean of its distribution."""

    def __init__(self, network: Network, actions: Actions, expected: Callable[[Tensor], Tensor]) -> None:
        super().__init__(actions)
        self.network, self.expected = network, expected

    def forward(self, features: Features, state: Tensor | None, starts: Tensor) -> tuple[Tensor, None]:
        return self.expected(self.network(features)), None


class DistributionalDQN(DQN):
    """Its networks give (B, choices, atoms): for each action, the numbers that describe one distribution."""

    @property
    @abstractmethod
    def atoms(self) -> int:
        """How many numbers that takes."""

    @abstractmethod
    def expected(self, outputs: Tensor) -> Tensor:
        """Return the (...,) means of (..., atoms) distributions."""

    @abstractmethod
    def fit(self, batch: Batch, outputs: Tensor, next_outputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """From the (B, atoms) of the action taken and the next, return diagnostics with the `loss`, and (B,) errors."""

    @property
    def dueling(self) -> bool:
        return self.setup.net.dueling

    def make_q_network(self) -> Network:
        """Dueling adds a whole distribution for the state, where a dueling `net.type` has added one output."""
        outputs = (self.actions.choices[0] + self.dueling) * self.atoms
        network = self.setup.actor(0, outputs - self.setup.net.dueling)
        activation = [each for each in (network.finish or nn.Sequential()).children() if type(each) is not Dueling]
        network.finish = nn.Sequential(*activation, nn.Unflatten(1, (-1, self.atoms)), *[Dueling()] * self.dueling)
        return network.eval()

    def make_policy_module(self) -> PolicyModule:
        return ExpectedValues(self.actor, self.actions, self.expected)

    def next_value(self, batch: Batch) -> Tensor:
        """Return the target network's (B, atoms) for its own best action."""
        outputs = self.target.network(batch.next_observation)
        return self.of_best(outputs, outputs, batch.next_mask)

    def of_best(self, outputs: Tensor, judged: Tensor, mask: Tensor | None) -> Tensor:
        """Return the (B, atoms) of `outputs` for the allowed action whose mean in `judged` is highest."""
        return _of_action(outputs, masked(self.expected(judged), mask).argmax(1, keepdim=True))

    def _step(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        with torch.no_grad():
            next_outputs = self.next_value(batch)
        outputs = _of_action(self.actor(batch.observation), batch.action)
        diagnostics, errors = self.fit(batch, outputs, next_outputs)
        self.optimiser.descend(diagnostics["loss"])
        diagnostics["q_value"] = self.expected(outputs.detach()).mean()
        return {name: each.detach() for name, each in diagnostics.items()}, errors.detach()


def _of_action(outputs: Tensor, action: Tensor) -> Tensor:
    return outputs.gather(1, action[:, :, None].expand(-1, 1, outputs.shape[2])).squeeze(1)
