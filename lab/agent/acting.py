"""The module by which an algorithm acts: in training, in evaluation, once it is loaded, and as ONNX."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor, nn

from lab.agent.actions import Actions
from lab.agent.nets.network import Network
from lab.agent.records import STARTS, STATE, Features

MASK = "+mask"  # among a trained policy's features, where there is an action mask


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
        return self.actions.greedy(outputs, mask, self.squashed)


class NetworkPolicy(PolicyModule):
    """The outputs of one network, and the state of its recurrent layer if it has one."""

    def __init__(self, network: Network, actions: Actions, squashed: bool = False) -> None:
        super().__init__(actions, squashed)
        self.network = network

    def initial_state(self, count: int) -> Tensor | None:
        return None if self.network.recurrent is None else self.network.recurrent.initial_state(count)

    def forward(self, features: Features, state: Tensor | None, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        return (self.network(features), None) if state is None else self.network.unroll(features, state, starts)


def carried_networks(policy: PolicyModule, layers: Mapping[str, nn.Module]) -> dict[str, NetworkPolicy]:
    """Return the recurrent networks among `layers` whose state is not the policy's own, by the keys of their states."""
    own = policy.network if isinstance(policy, NetworkPolicy) else None
    carried = {}
    for name, layer in layers.items():
        if isinstance(layer, Network) and layer.recurrent is not None and layer is not own:
            if layer.state_key == STATE:
                layer.state_key = f"{STATE}:{name}"
            carried[layer.state_key] = NetworkPolicy(layer, policy.actions)
    return carried


def initial_states(modules: Mapping[str, PolicyModule], count: int) -> dict[str, np.ndarray]:
    states = {key: module.initial_state(count) for key, module in modules.items()}
    return {key: state.numpy(force=True).copy() for key, state in states.items() if state is not None}


def step_modules(
    modules: Mapping[str, PolicyModule], features: Features, states: Features, starts: Tensor
) -> tuple[Tensor, Features]:
    """Run each module on one observation. Return the outputs of the policy, whose key is STATE, and the next states."""
    if not states:
        return modules[STATE](features, None, starts)[0], {}
    carried = features | states | {STARTS: starts}  # for a policy that calls a recurrent network
    results = {key: module(carried, states.get(key), starts) for key, module in modules.items()}
    return results[STATE][0], {key: results[key][1] for key in states}
