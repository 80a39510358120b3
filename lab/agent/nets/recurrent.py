"""Recurrent layers whose state is cleared wherever an episode starts, also in the middle of a sequence.

Torch's own cannot do that, and its fused kernels cannot be replayed.
"""

import math

import torch
from torch import Tensor, nn

_LONGEST_MEMORY = 100


class RecurrentLayer(nn.Module):
    """Its gates are in torch's order."""

    gates: int
    state_parts: int  # each of `size` numbers; the first is the output

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.input, self.hidden = nn.Linear(inputs, self.gates * size), nn.Linear(size, self.gates * size)

    def initial_state(self, count: int) -> Tensor:
        return self.hidden.weight.new_zeros(count, self.state_parts * self.size)

    @torch.no_grad()
    def favour_remembering(self) -> None:
        """Start the units with memories of 2 to about 100 steps, as in Tallec and Ollivier (2018)."""
        self.input.bias[self.size : 2 * self.size] += self._keeping_bias()

    def _keeping_bias(self) -> Tensor:
        return torch.linspace(0, math.log(_LONGEST_MEMORY), self.size)

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Map time-major (T × B, features) and a (B, state) to (T × B, size) and the state after the last step."""
        count = state.shape[0]
        projected = self.input(inputs).unflatten(0, (-1, count))
        kept = (~starts).to(state.dtype).view(-1, count, 1)
        parts, outputs = state.chunk(self.state_parts, 1), []
        for projection, keep in zip(projected.unbind(), kept.unbind(), strict=True):
            parts = self.step(projection, *(part * keep for part in parts))
            outputs.append(parts[0])
        return torch.cat(outputs), torch.cat(parts, 1)

    def step(self, projection: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


class LSTM(RecurrentLayer):
    """Hochreiter and Schmidhuber (1997), with a forget gate."""

    gates, state_parts = 4, 2

    @torch.no_grad()
    def favour_remembering(self) -> None:
        """A unit that forgets slowly must write slowly too, or its cell would saturate."""
        super().favour_remembering()
        self.input.bias[: self.size] -= self._keeping_bias()

    def step(self, projection: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        hidden, cell = state
        write, forget, candidate, output = (projection + self.hidden(hidden)).chunk(4, 1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return output.sigmoid() * cell.tanh(), cell


class GRU(RecurrentLayer):
    """Cho et al. (2014)."""

    gates, state_parts = 3, 1

    def step(self, projection: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        (hidden,) = state
        given, recalled = projection.chunk(3, 1), self.hidden(hidden).chunk(3, 1)
        reset, update = (given[0] + recalled[0]).sigmoid(), (given[1] + recalled[1]).sigmoid()
        candidate = (given[2] + reset * recalled[2]).tanh()
        return (candidate + update * (hidden - candidate),)


CELLS: dict[str, type[RecurrentLayer]] = {"LSTM": LSTM, "GRU": GRU}
