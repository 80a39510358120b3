"""PyTorch's layers, losses, optimisers and initialisers, by the names that specs give them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from lab.agent.nets.normalisation import BatchNorm, BatchRenorm
from lab.agent.nets.rmsprop_tf import RMSpropTFLike
from lab.spec.config import match_name
from lab.spec.zoo.hints import sb3_hint


def _subclasses(namespace: Any, base: type) -> dict[str, Any]:
    return {
        name: kind
        for name, kind in vars(namespace).items()
        if isinstance(kind, type) and issubclass(kind, base) and kind is not base
    }


LOSSES = {name: kind for name, kind in _subclasses(nn, nn.Module).items() if name.endswith("Loss")}
LAYERS = {name: kind for name, kind in _subclasses(nn, nn.Module).items() if name not in LOSSES}
# These take their width from the layer before.
SIZED_LAYERS = {"LazyBatchRenorm1d": BatchRenorm, "LazyBatchNorm1d": BatchNorm}
LAYERS |= SIZED_LAYERS
ACTIVATIONS = {
    name: kind
    for name, kind in LAYERS.items()
    if name == "Identity"
    or (kind.__module__.endswith("activation") and name not in ("Threshold", "MultiheadAttention", "GLU"))
}
# These need a closure, sparse gradients, or a network without biases.
OPTIMISERS = {
    name: kind
    for name, kind in _subclasses(torch.optim, torch.optim.Optimizer).items()
    if name not in ("LBFGS", "SparseAdam", "Muon")
} | {"RMSpropTFLike": RMSpropTFLike}
INITIALISERS = {
    name: getattr(nn.init, name)
    for name in (
        "orthogonal_",
        "xavier_uniform_",
        "xavier_normal_",
        "kaiming_uniform_",
        "kaiming_normal_",
        "normal_",
        "trunc_normal_",
        "uniform_",
    )
}


def check_arguments(name: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Raise a ValueError for an argument that `function` does not take."""
    known = [key for key in inspect.signature(function).parameters if key not in ("params", "args", "kwargs")]
    for key in arguments:
        if key not in known and (hint := sb3_hint(key)):
            raise ValueError(f"{name} has no argument {key!r}; {hint}")
        if (match := match_name(key, known, f"argument of {name}")) != key:
            raise ValueError(f"{name} has no argument {key!r}; it is written {match!r}")
