"""A policy as one ONNX file, from raw observation to the environment's action."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lab.agent.actions import DiscreteActions
from lab.agent.distributions import masked
from lab.agent.observations import VectorLeaf
from lab.agent.policy import Policy
from lab.agent.records import VECTOR, Features
from lab.env.spaces import space_leaves
from lab.util.errors import InputError
from lab.util.files import atomic_path
from lab.util.imports import require_extra


def export_onnx(policy: Policy, path: Path) -> None:
    """Write a model with an input for each part of the observation, and the output `action`.

    Every input has a batch axis and then, if the policy looks at several observations, an axis for those, oldest first.
    """
    require_extra("onnx", "onnx")
    require_extra("onnxscript", "onnx")
    if not isinstance(policy, Policy) or policy.network is None:
        raise InputError("only a policy that is one network can be exported")
    window = (policy.observations.history,) if policy.observations.history > 1 else ()
    examples = {
        "/".join(filter(None, ("observation", part))): np.zeros((2, *window, *(space.shape or ())), space.dtype)
        for part, space in space_leaves(policy.observation_space).items()
    }
    if policy.masked and isinstance(policy.actions, DiscreteActions):
        examples["action_mask"] = np.ones((2, sum(policy.actions.choices)), dtype=bool)
    batch = torch.export.Dim("batch")
    with atomic_path(path) as temporary, _quiet():
        torch.onnx.export(
            _WholePolicy(policy, policy.network).eval(),
            (tuple(map(torch.from_numpy, examples.values())),),
            temporary,
            input_names=list(examples),
            output_names=["action"],
            dynamic_shapes=(tuple({0: batch} for _ in examples),),
            external_data=False,
            verbose=False,
        )


class _WholePolicy(nn.Module):
    """`Policy.act_batch` in operations that can be exported."""

    def __init__(self, policy: Policy, network: nn.Module) -> None:
        super().__init__()
        self.policy, self.network = policy, network

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        parts = dict(zip(space_leaves(self.policy.observation_space), inputs, strict=False))
        outputs = self.network(self._features(parts))
        space = self.policy.action_space
        action = self._action(outputs, inputs[-1] if self.policy.masked else None)
        return action.reshape(-1, *(space.shape or ())).to(torch.from_numpy(np.zeros(0, space.dtype)).dtype)

    def _features(self, parts: dict[str, Tensor]) -> Features:
        observations = self.policy.observations
        if observations.history > 1:
            parts = {path: part.flatten(0, 1) for path, part in parts.items()}
        features = {
            leaf.key: leaf.encode(parts[path] if leaf.dtype == np.uint8 else parts[path].float())
            for path, leaf in observations.images.items()
        }
        if observations.vectors:
            features[VECTOR] = torch.cat([_encode(leaf, parts[path]) for path, leaf in observations.vectors.items()], 1)
        return observations.normalise(
            {key: features[key].reshape(-1, *shape) for key, shape in observations.shapes.items()}
        )

    def _action(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        actions = self.policy.actions
        if isinstance(actions, DiscreteActions):
            scores = masked(outputs[:, : sum(actions.choices)], mask)
            return torch.stack([scores[:, slot].argmax(1) for slot in actions.slots], 1) + torch.tensor(actions.start)
        action = outputs[:, : actions.size]
        action = (action.tanh() if self.policy.squashed else action) * torch.tensor(actions.radius) + torch.tensor(
            actions.centre
        )
        action = action.maximum(torch.tensor(actions.low).float()).minimum(torch.tensor(actions.high).float())
        return action.round() if actions.whole_numbers else action


def _encode(leaf: VectorLeaf, part: Tensor) -> Tensor:
    flat = part.reshape(part.shape[0], -1)
    return (
        flat if leaf.slots is None else flat.long()[:, torch.tensor(leaf.slots)] == torch.tensor(leaf.values)
    ).float()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, which users can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
