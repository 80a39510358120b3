"""The module by which an algorithm acts: in training, in evaluation, once it is loaded, and as ONNX."""

import torch
from torch import Tensor, nn

from lab.agent.actions import Actions, DiscreteActions
from lab.agent.nets.network import Network
from lab.agent.records import Features


class PolicyModule(nn.Module):
    """Maps features to outputs, perhaps by way of a state, and outputs to the greedy action."""

    def __init__(self, actions: Actions, squashed: bool = False) -> None:
        super().__init__()
        self.actions, self.squashed = actions, squashed

    def initial_state(self, count: int) -> Tensor | None:
        """Return the (count, size) state with which episodes start, or None if there is no state."""
        return None

    def forward(self, features: Features, state: Tensor | None, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the (N, outputs) and the next state. Where `starts` is set, `state` is the initial one."""
        raise NotImplementedError

    def greedy(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Return the action as `Choice` holds it. By default the first outputs score each choice, or are the action."""
        if isinstance(actions := self.actions, DiscreteActions):
            scores = outputs[:, : sum(actions.choices)]
            scores = scores if mask is None else scores.masked_fill(~mask, -torch.inf)
            return torch.stack([scores[:, slot].argmax(1) for slot in actions.slots], 1)
        action = outputs[:, : actions.size]
        return action.tanh() if self.squashed else action


class NetworkPolicy(PolicyModule):
    """The outputs of one network, and the state of its recurrent layer if it has one."""

    def __init__(self, network: Network, actions: Actions, squashed: bool = False) -> None:
        super().__init__(actions, squashed)
        self.network = network

    def initial_state(self, count: int) -> Tensor | None:
        return None if self.network.recurrent is None else self.network.recurrent.initial_state(count)

    def forward(self, features: Features, state: Tensor | None, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        return (self.network(features), None) if state is None else self.network.unroll(features, state, starts)
