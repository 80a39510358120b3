"""Every network has one shape: an encoder, perhaps a recurrent layer, a body, and a linear layer for the outputs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.nets.config import NetConfig
from lab.agent.nets.encoders import Custom
from lab.agent.nets.normalisation import BatchRenorm
from lab.agent.nets.recurrent import RecurrentLayer
from lab.agent.nets.wide import WideLinear
from lab.agent.records import STARTS, STATE, VECTOR, Features, inputs_of, to_tensors
from lab.engine import Captured, Engine


class Network(nn.Module):
    """Maps features, and for a critic an action, to (B, outputs).

    It is in evaluation mode except inside an update. `encoder` is None where the features are just a vector.
    """

    captured: Captured | None = None
    state_key = STATE  # of the features that hold its recurrent state
    extend_outputs: Callable[[Tensor, Tensor], Tensor] | None = None  # given them and the last hidden layer

    def __init__(
        self,
        config: NetConfig,
        encoder: nn.Module | None,
        body: nn.Sequential,
        head: nn.Linear,
        finish: nn.Module | None,
        policy_outputs: int = 0,
        recurrent: RecurrentLayer | None = None,
        action_size: int = 0,
    ) -> None:
        super().__init__()
        self.config, self.policy_outputs = config, policy_outputs  # any outputs after those are values
        self.encoder, self.body, self.head, self.finish = encoder, body, head, finish
        self.recurrent, self.action_size = recurrent, action_size

    def forward(self, features: Features, action: Tensor | None = None) -> Tensor:
        return self._outputs(self._encode(features), action)

    def for_each(self, features: Features, actions: Tensor) -> Tensor:
        """Return (n, B, outputs) for (n, B, dimensions) actions, encoding each observation only once."""
        outputs = self._outputs(self._encode(features).repeat(len(actions), 1), actions.flatten(0, 1))
        return outputs.unflatten(0, actions.shape[:2])

    def unroll(self, features: Features, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs for time-major rows that go on from a (B, size) `state`, and the state after them."""
        assert self.recurrent is not None
        hidden, state = self.recurrent(self._embed(features), state, starts)
        return self._outputs(hidden, None), state

    def last_hidden(self, features: Features) -> Tensor:
        return self.body(self._encode(features))

    def read_out(self, hidden: Tensor) -> Tensor:
        """Return the outputs, given the last hidden layer."""
        outputs = self.head(hidden)
        if self.finish is not None:
            outputs = self.finish(outputs)
        return outputs if self.extend_outputs is None else self.extend_outputs(outputs, hidden)

    def _embed(self, features: Features) -> Tensor:
        return features[VECTOR] if self.encoder is None else self.encoder(inputs_of(features))

    def _encode(self, features: Features) -> Tensor:
        hidden = self._embed(features)
        if self.recurrent is None:
            return hidden
        return self.recurrent(hidden, features[self.state_key], features[STARTS])[0]

    def _outputs(self, hidden: Tensor, action: Tensor | None) -> Tensor:
        if action is not None:
            hidden = torch.cat([hidden, action], 1)
        return self.read_out(self.body(hidden))

    def predict(self, features: Features) -> np.ndarray:
        """Return the outputs for NumPy features, without gradients."""
        if self.captured is not None:
            return self.captured.arrays(features)
        with torch.inference_mode():
            return self(to_tensors(features, self.head.weight.device)).numpy(force=True)

    @cached_property
    def keeps_rows_apart(self) -> bool:
        """Whether a sample's outputs are sure not to depend on the rest of its batch."""
        mixing = (nn.modules.batchnorm._BatchNorm, BatchRenorm, Custom)
        return not any(isinstance(each, mixing) for each in self.modules())

    def capture(self, engine: Engine) -> None:
        """Have `predict` recorded and replayed."""
        self.captured = engine.capture(self._predict, optional=True)

    @torch.no_grad()
    def _predict(self, features: Features) -> Tensor:
        return self(features)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has weights of its own, which the recording knows nothing of."""
        return super().__getstate__() | {"captured": None}


class Dueling(nn.Module):
    """Q = V + A - mean(A) (Wang et al., 2016), from the advantages followed by the value."""

    def forward(self, outputs: Tensor) -> Tensor:
        advantages = outputs[:, :-1]
        return outputs[:, -1:] + advantages - advantages.mean(1, keepdim=True)


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def describe_misfit(saved: dict[str, np.ndarray], own: dict[str, np.ndarray]) -> str | None:
    """Name the first array that keeps `saved` weights from taking the place of `own`, if any does."""
    for key in own | saved:
        there, here = (weights[key].shape if key in weights else "absent" for weights in (saved, own))
        if there != here:
            return f"{key} is {there} there and {here} here"
    return None


def mode_switch(modules: list[nn.Module]) -> Callable[[bool], None]:
    """Return a function that turns training mode on or off, skipping the many layers that behave alike in both."""
    containers = (Network, nn.Sequential, nn.ModuleList)
    indifferent = (*containers, Dueling, nn.Linear, WideLinear, nn.LayerNorm, nn.ReLU, nn.Tanh)
    affected = [layer for module in modules for layer in module.modules() if type(layer) not in indifferent]

    def switch(training: bool) -> None:
        for layer in affected:
            vars(layer)["training"] = training  # a module's own __setattr__ takes microseconds

    return switch
