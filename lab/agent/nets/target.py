"""Slowly changing copies of networks, from which targets are bootstrapped."""

import copy
from typing import Generic, TypeVar

import torch
from torch import nn

from lab.agent.nets.config import NetConfig
from lab.agent.nets.network import load_weights, weights_of
from lab.agent.nets.optimiser import Optimiser, gather
from lab.runtime.state import State

Module = TypeVar("Module", bound=nn.Module)

_FRAMES_BETWEEN_COPIES = 256


class Target(Generic[Module]):
    """A frozen copy, `network`, of a module that `optimiser` trains, alone or among others."""

    def __init__(self, online: Module, optimiser: Optimiser, config: NetConfig) -> None:
        self.network = copy.deepcopy(online).eval()
        self.optimiser, self.config = optimiser, config
        for layer in self.network.modules():
            if isinstance(layer, nn.RNNBase):
                layer.flatten_parameters()  # a copy is not packed for cuDNN
        self._own, self._online = _trained(self.network), _trained(online)
        self.weights = gather(self._own)
        self._laid_out_alike = not optimiser.outside and [*map(id, self._online)] == [*map(id, optimiser.parameters)]
        self.network.requires_grad_(False).zero_grad()
        self.rate = config.polyak_coef if config.update_type == "polyak" else 1.0
        self.period = config.update_frequency or (1 if config.update_type == "polyak" else _FRAMES_BETWEEN_COPIES)
        self.updated_at = 0
        self._buffers = list(zip(self.network.buffers(), online.buffers(), strict=True))

    def follow(self, rate: float | None = None) -> None:
        """Move towards the online network, by default at the spec's rate."""
        rate = self.rate if rate is None else rate
        if self._laid_out_alike and not self.optimiser.outside:
            self.weights.lerp_(self.optimiser.weights, rate)
        else:
            torch._foreach_lerp_([own.data for own in self._own], [online.data for online in self._online], rate)
        for own, online in self._buffers:
            own.copy_(online)

    def due(self, frame: int) -> bool:
        """Say, once for each period of `update_frequency` frames, that it is time to follow."""
        if frame // self.period == self.updated_at // self.period:
            return False
        self.updated_at = frame
        return True

    def state_dict(self) -> State:
        return {"network": weights_of(self.network), "updated_at": self.updated_at}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.network, state["network"])
        self.updated_at = state["updated_at"]


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
