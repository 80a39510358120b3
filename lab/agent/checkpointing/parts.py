"""Saving and loading the parts of an algorithm that it builds itself: networks, optimisers, memories and tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.nets.network import load_weights, weights_of
from lab.agent.nets.optimiser import load_torch_optimiser_state, torch_optimiser_state
from lab.runtime.state import State


def is_part(value: Any) -> bool:
    return hasattr(value, "state_dict") and not isinstance(value, type)


def is_array(value: Any) -> bool:
    """Whether it is an array, a NumPy scalar or a tensor, of a type that a checkpoint holds."""
    if isinstance(value, Tensor):
        return value.layout == torch.strided and value.dtype != torch.bfloat16 and not value.is_complex()
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def save_part(part: Any) -> State:
    if isinstance(part, nn.Module):
        return weights_of(part)
    if isinstance(part, torch.optim.Optimizer):  # a scheduler changes the numbers in its groups
        groups = [{key: item for key, item in group.items() if isinstance(item, float)} for group in part.param_groups]
        return torch_optimiser_state(part) | {"groups": groups}
    return part.state_dict()


def load_part(part: Any, state: State) -> None:
    if isinstance(part, nn.Module):
        load_weights(part, state)
    elif isinstance(part, torch.optim.Optimizer):
        load_torch_optimiser_state(part, {index: own for index, own in state.items() if index != "groups"})
        for group, numbers in zip(part.param_groups, state.get("groups", ()), strict=False):
            group.update(numbers)
    else:
        part.load_state_dict(state)


def load_tensor(like: Any, array: np.ndarray, device: torch.device | str) -> Tensor:
    """Fill `like` if it fits, since an optimiser may hold it, or else make a tensor on `device`."""
    loaded = torch.tensor(array)
    if isinstance(like, Tensor) and (like.shape, like.dtype) == (loaded.shape, loaded.dtype):
        like.data.copy_(loaded)
        return like
    return loaded.to(device)
