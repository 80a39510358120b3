"""A policy as one ONNX file, from raw observation to the environment's action."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lab.agent.actions import DiscreteActions
from lab.agent.distributions import masked
from lab.agent.observations import VectorLeaf
from lab.agent.policy.trained import Policy
from lab.agent.records import VECTOR, Features
from lab.env.spaces import space_leaves
from lab.util.errors import InputError, LabError
from lab.util.files import atomic_path
from lab.util.imports import require_extra

logger = logging.getLogger(__name__)

_EXAMPLE_BATCH = 2  # the exporter takes a size of 1 for a constant
_CHECKED_BATCHES = (1, 5)
_TOLERANCE = 1e-3


def export_onnx(policy: Policy, path: Path) -> None:
    """Write a model with an input for each part of the observation, and the output `action`.

    Every input has a batch axis and then, if the policy looks at several observations, an axis for those, oldest first.
    A model that does not act as the policy does is not written.
    """
    require_extra("onnx", "onnx")
    require_extra("onnxscript", "onnx")
    if not isinstance(policy, Policy) or policy.network is None:
        raise InputError("only a policy that is one network can be exported")
    whole, examples = _WholePolicy(policy, policy.network).eval(), _inputs(policy, _EXAMPLE_BATCH)
    batch = torch.export.Dim("batch")
    with atomic_path(path) as temporary:
        with _quiet(), _naming_the_cause():
            torch.onnx.export(
                _WholePolicy(policy, _without_rrelu(policy.network)).eval(),
                (tuple(map(torch.from_numpy, examples.values())),),
                temporary,
                input_names=list(examples),
                output_names=["action"],
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                dynamo=True,
                external_data=False,
                verbose=False,
            )
        _check(whole, temporary)


def _without_rrelu(network: nn.Module) -> nn.Module:
    """Return a copy that acts alike. The exporter cannot convert an RReLU, which out of training has its mean slope."""
    network = copy.deepcopy(network)
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if isinstance(module, nn.RReLU):
            network.set_submodule(name, nn.LeakyReLU((module.lower + module.upper) / 2, module.inplace))
    return network


def _inputs(policy: Policy, count: int) -> dict[str, np.ndarray]:
    """Return a batch of made-up inputs, by their names in the model."""
    rng, history = np.random.default_rng(count), policy.observations.history
    rows = (count, history) if history > 1 else (count,)
    inputs = {
        "/".join(filter(None, ("observation", part))): _values(space, rows, rng)
        for part, space in space_leaves(policy.observation_space).items()
    }
    if policy.masked and isinstance(policy.actions, DiscreteActions):
        inputs["action_mask"] = np.ones((count, sum(policy.actions.choices)), dtype=bool)
    return inputs


def _values(space: spaces.Space, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    shape = (*rows, *(space.shape or ()))
    if isinstance(space, spaces.Box):  # its own samples may be so large that they overflow
        values = rng.standard_normal(shape) if space.dtype.kind == "f" else rng.integers(256, size=shape)
        return values.clip(space.low, space.high).astype(space.dtype)
    space = copy.deepcopy(space)
    space.seed(int(rng.integers(2**31)))
    return np.array([space.sample() for _ in np.ndindex(rows)], space.dtype).reshape(shape)


def _check(whole: "_WholePolicy", path: Path) -> None:
    """Tracing turns sizes and branches in a network's Python code into constants, without a word."""
    import onnx
    from onnx.reference import ReferenceEvaluator

    model = onnx.load_model_from_string(path.read_bytes())
    advice = "Its network must treat all batches alike: use `x.shape[0]` for `len(x)`, and `torch.where` for `if`"
    if not all(each.type.tensor_type.shape.dim[0].dim_param for each in model.graph.input):
        raise LabError(f"the exported model would take only batches of {_EXAMPLE_BATCH}. {advice}")
    for count in _CHECKED_BATCHES:
        inputs = _inputs(whole.policy, count)
        try:
            with _quiet():
                (action,) = ReferenceEvaluator(model).run(["action"], inputs)
        except NotImplementedError as error:
            logger.warning("The model is not checked, as this version of onnx cannot run it: %s", error)
            return
        if not whole.would_choose(np.asarray(action), tuple(map(torch.from_numpy, inputs.values()))):
            raise LabError(f"the exported model would not act as the policy does, on a batch of {count}. {advice}")


class _WholePolicy(nn.Module):
    """`Policy.act_batch` in operations that can be exported."""

    def __init__(self, policy: Policy, network: nn.Module) -> None:
        super().__init__()
        self.policy, self.network = policy, network

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        space = self.policy.action_space
        action = self._action(self._outputs(inputs), inputs[-1] if self.policy.masked else None)
        return action.reshape(-1, *(space.shape or ())).to(torch.from_numpy(np.zeros(0, space.dtype)).dtype)

    @torch.no_grad()
    def would_choose(self, action: np.ndarray, inputs: tuple[Tensor, ...]) -> bool:
        """Say whether `action` is the policy's, but for rounding, which may also tip a tie."""
        actions, expected = self.policy.actions, self(inputs).numpy()
        if action.shape != expected.shape:
            return False
        found, wanted = actions.from_env(action), actions.from_env(expected)
        if isinstance(actions, DiscreteActions):
            scores, firsts = self._outputs(inputs).numpy(), np.array([slot.start for slot in actions.slots])
            found, wanted = (np.take_along_axis(scores, each + firsts, 1) for each in (found, wanted))
        return np.allclose(found, wanted, _TOLERANCE, _TOLERANCE)

    def _outputs(self, inputs: tuple[Tensor, ...]) -> Tensor:
        parts = dict(zip(space_leaves(self.policy.observation_space), inputs, strict=False))
        return self.network(self._features(parts))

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
def _naming_the_cause() -> Iterator[None]:
    """The exporter's own message is a page on how to report it."""
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise LabError(f"the policy's network cannot be written as ONNX: {type(cause).__name__}: {summary}") from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, which users can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
