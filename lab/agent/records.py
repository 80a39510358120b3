"""The records that pass between the parts of an agent. N counts environments and B samples."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from typing_extensions import TypeVar

from lab.util.trees import map_tree

# What a network sees. "vector" is float32 (B, features); each image is uint8 (B, channels, height, width).
# The last few observations are joined along axis 1, oldest first.
Features = dict[str, Any]
VECTOR = "vector"
# Keys that start with CARRIED are no input of a network. They travel with an observation from acting to learning.
CARRIED = "+"
STATE = "+state"  # the policy's, from before the observation; other recurrent networks' keys start with this
STARTS = "+starts"  # beside any state: bool, the first step of an episode
OUTPUTS = "+outputs"  # the policy's, while acting
EXTRA = "+extra:"
Array = TypeVar("Array", default=torch.Tensor)  # records are gathered as NumPy arrays, and learnt from as tensors


class Choice(NamedTuple):
    """An action for each environment."""

    action: np.ndarray  # int64 (N, slots) counted from 0, or float32 (N, dimensions) with the bounds at ±1
    outputs: np.ndarray | None = None  # (N, outputs) of the actor, for on-policy learners

    @property
    def extras(self) -> dict[str, Any]:
        return getattr(self, "_extras", {})

    def with_extras(self, **extras: Any) -> "Choice":
        """Return the choice with (N, ...) arrays that come back as the `extras` of its transition and minibatches."""
        choice = ChoiceWithExtras(*self)
        choice._extras = self.extras | extras
        return choice


class ChoiceWithExtras(Choice):
    _extras: dict[str, Any]

    def _replace(self, **fields: Any) -> Choice:  # type: ignore[override]
        return Choice(*self)._replace(**fields).with_extras(**self.extras)


class Transition(NamedTuple):
    """One step of every environment, after preprocessing. Its arrays are never overwritten."""

    observation: Features  # normalised, as the actor saw it
    raw_observation: Features
    mask: np.ndarray | None  # bool (N, choices)
    starts: np.ndarray  # bool (N,): the first step of an episode
    action: np.ndarray
    outputs: np.ndarray | None
    reward: np.ndarray  # float32 (N,), scaled and clipped
    terminal: np.ndarray  # bool (N,): nothing is bootstrapped from the next observation
    ended: np.ndarray  # bool (N,): the last step of an episode, for whatever reason
    next_observation: Features
    raw_next_observation: Features
    next_mask: np.ndarray | None

    @property
    def extras(self) -> dict[str, Any]:
        return extras_of(self.raw_observation)


def inputs_of(features: Features) -> Features:
    """Return the features without what is carried beside them."""
    return {key: part for key, part in features.items() if not key.startswith(CARRIED)}


def extras_of(features: Features) -> dict[str, Any]:
    return {key.removeprefix(EXTRA): part for key, part in features.items() if key.startswith(EXTRA)}


def as_sequences(features: Features, count: int) -> Features:
    """Have recurrent networks take time-major rows as `count` sequences, by keeping only the first step's states."""
    return {key: part[:count] if key.startswith(STATE) else part for key, part in features.items()}


def map_arrays(function: Callable[..., Any], *records: Any) -> Any:
    """Apply `function` to the matching arrays of records that nest alike. Fields that are None stay so."""
    return map_tree(lambda *arrays: None if arrays[0] is None else function(*arrays), *records)


def select(record: Any, index: Any) -> Any:
    """Return the same rows of each of a record's arrays."""
    if isinstance(index, torch.Tensor):  # several times quicker than indexing
        return map_arrays(lambda tensor: tensor.index_select(0, index), record)
    return map_arrays(lambda array: array[index], record)


def split(record: Any, count: int) -> list[Any]:
    """Return `count` records that share the rows of a record's tensors equally, in order."""
    pieces = map_arrays(lambda tensor: iter(tensor.chunk(count)), record)
    return [map_arrays(next, pieces) for _ in range(count)]


def join(records: Sequence[Any]) -> Any:
    """Return one record with the rows of all of them."""
    return map_arrays(lambda *arrays: np.concatenate(arrays), *records)


def to_tensors(record: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return map_arrays(torch.as_tensor, record)
    return map_arrays(lambda array: _upload(torch.as_tensor(array), device), record)


def _upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    return tensor if tensor.is_cuda else tensor.pin_memory().to(device, non_blocking=True)


def padded_rows(count: int) -> np.ndarray:
    """Return the numbers up to `count`, repeated up to a power of two. Each size of a batch needs a recording."""
    return np.arange(max(32, 1 << (count - 1).bit_length())) % count
