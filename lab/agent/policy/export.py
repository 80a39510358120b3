"""A policy as one ONNX file, from raw observation to the environment's action."""

import contextlib
import copy
import json
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from lab.agent.acting import initial_states, step_modules
from lab.agent.observations import VectorLeaf
from lab.agent.policy.trained import Policy
from lab.agent.records import STATE, VECTOR, Features
from lab.env.spaces import nest_leaves, space_leaves
from lab.experience.spaces import space_to_json
from lab.util.errors import InputError, LabError
from lab.util.files import atomic_path
from lab.util.imports import require_extra

logger = logging.getLogger(__name__)

_EXAMPLE_BATCH = 2  # the exporter takes a size of 1 for a constant
_CHECKED_BATCHES = (1, 5)
_TOLERANCE = 1e-3
_JITTERS = 200
_INFINITY = re.compile(r"Infinity(?=[,\]}])")
_STATE_USAGE = "Feed zeros as a row's `state` at the first step of its episode, and after that the last `next_state`."


def export_onnx(policy: Policy, path: Path, origin: Mapping[str, str] | None = None) -> None:
    """Write a model with an input for each part of the observation, and an output for each part of the action.

    Every input has a batch axis and then, if the policy looks at several observations, an axis for those, oldest first.
    A policy's state is the input `state` and the output `next_state`. A model that acts otherwise is not written.
    Its metadata has the policy's spaces, as JSON, and what `origin` says of its run.
    """
    require_extra("onnx", "onnx")
    require_extra("onnxscript", "onnx")
    if policy.module is None:
        raise InputError("a policy that acts at random cannot be exported")
    whole = _WholePolicy(policy)
    examples, batch = whole.examples(_EXAMPLE_BATCH), torch.export.Dim("batch")
    with atomic_path(path) as temporary:
        with _quiet(), _naming_the_cause():
            program = torch.onnx.export(
                _WholePolicy(_without_rrelu(policy)),
                (tuple(map(torch.from_numpy, examples.values())),),
                input_names=list(examples),
                output_names=whole.output_names,
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        if "state" in examples:
            program.model.doc_string = _STATE_USAGE
        program.model.metadata_props.update({**_described(policy), **(origin or {})})
        program.save(temporary, external_data=False)
        _check(whole, temporary)


def _described(policy: Policy) -> dict[str, str]:
    described = {
        "observation_space": space_to_json(policy.observation_space, compact=True),
        "action_space": space_to_json(policy.action_space, compact=True),
        "history": policy.observations.history,
    }
    # JSON has no infinity, and parsers outside Python refuse the word. A number too large to hold reads as one.
    return {key: _INFINITY.sub("1e999", json.dumps(value)) for key, value in described.items()}


def _without_rrelu(policy: Policy) -> Policy:
    """Return a copy that acts alike. The exporter cannot convert an RReLU, which out of training has its mean slope."""
    module = copy.deepcopy(policy.modules[STATE])
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.RReLU):
            module.set_submodule(name, nn.LeakyReLU((layer.lower + layer.upper) / 2, layer.inplace))
    return Policy(policy.observations, policy.actions, module, masked=policy.masked)


def _names(prefix: str, space: spaces.Space) -> list[str]:
    return [f"{prefix}/{path}" if path else prefix for path in space_leaves(space)]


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
        inputs = whole.examples(count)
        try:
            with _quiet():
                outputs = ReferenceEvaluator(model).run(whole.output_names, inputs)
        except NotImplementedError as error:
            logger.warning("The model is not checked, as this version of onnx cannot run it: %s", error)
            return
        if not whole.would_give(list(map(np.asarray, outputs)), tuple(map(torch.from_numpy, inputs.values()))):
            raise LabError(f"the exported model would not act as the policy does, on a batch of {count}. {advice}")


class _WholePolicy(nn.Module):
    """A policy with its preprocessing, in operations that can be exported.

    Its one state joins those of the policy's modules, and ends in a flag that the episode is under way.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.parts = policy, nn.ModuleList(policy.modules.values())
        self.initial = initial_states(policy.modules, 1)
        self.masked = policy.masked and bool(policy.actions.choices)
        self.output_names = _names("action", policy.action_space) + ["next_state"] * bool(self.initial)
        self.eval()

    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Return made-up inputs, by their names in the model. Every other row is at its episode's second step."""
        space, history = self.policy.observation_space, self.policy.observations.history
        rng, rows = np.random.default_rng(count), (count, history) if history > 1 else (count,)
        parts = zip(_names("observation", space), space_leaves(space).values(), strict=True)
        inputs = {name: _values(leaf, rows, rng) for name, leaf in parts}
        if self.masked:
            inputs["action_mask"] = np.ones((count, sum(self.policy.actions.choices)), dtype=bool)
        if self.initial:
            inputs["state"] = np.zeros((count, sum(each.shape[1] for each in self.initial.values()) + 1), np.float32)
            inputs["state"][::2] = self(tuple(map(torch.from_numpy, inputs.values())))[-1].numpy(force=True)[::2]
        return inputs

    def forward(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        action, states = self.policy.step(*self._arguments(inputs))
        outputs = tuple(self.policy.actions.to_env_tensors(action).values())
        if not states:
            return outputs
        return *outputs, torch.cat([*(each.float() for each in states.values()), torch.ones_like(inputs[-1][:, :1])], 1)

    @torch.no_grad()
    def would_give(self, outputs: list[np.ndarray], inputs: tuple[Tensor, ...]) -> bool:
        """Say whether `outputs` are the policy's, but for rounding, which may also tip a tie."""
        expected = [each.numpy() for each in self(inputs)]
        if [each.shape for each in outputs] != [each.shape for each in expected]:
            return False
        actions, close = self.policy.actions, partial(np.allclose, rtol=_TOLERANCE, atol=_TOLERANCE)
        count, slots = len(space_leaves(actions.space)), len(actions.choices)
        found, wanted = (actions.from_env(nest_leaves(actions.space, each[:count])) for each in (outputs, expected))
        differs = (found != wanted)[:, :slots].any(1)
        if differs.any() and not self._is_tie(found[:, :slots].astype(int), inputs):
            return False
        pairs = [(found[:, slots:], wanted[:, slots:]), *zip(outputs[count:], expected[count:], strict=True)]
        return all(close(one[~differs], other[~differs]) for one, other in pairs)

    def _is_tie(self, choices: np.ndarray, inputs: tuple[Tensor, ...]) -> bool:
        """Only a policy knows how its outputs rank the choices, so see if it makes these once they are jittered."""
        features, states, starts, mask = self._arguments(inputs)
        outputs = step_modules(self.policy.modules, features, states, starts)[0]
        noise = torch.rand(_JITTERS, *outputs.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
        greedy = self.policy.modules[STATE].greedy
        made = np.array([greedy(each, mask).numpy() for each in outputs + noise * _TOLERANCE * (1 + outputs.abs())])
        return bool((made[:, :, : choices.shape[1]] == choices).any(0).all())

    def _arguments(self, inputs: tuple[Tensor, ...]) -> tuple[Features, Features, Tensor, Tensor | None]:
        parts = dict(zip(space_leaves(self.policy.observation_space), inputs, strict=False))
        features, mask = self._features(parts), inputs[len(parts)] if self.masked else None
        if not self.initial:
            return features, {}, torch.zeros(inputs[0].shape[0], dtype=torch.bool), mask
        *given, under_way = inputs[-1].split([*(each.shape[1] for each in self.initial.values()), 1], 1)
        starts, initial = under_way == 0, {key: torch.tensor(each) for key, each in self.initial.items()}
        states = {
            key: torch.where(starts, first, state.to(first.dtype))
            for (key, first), state in zip(initial.items(), given, strict=True)
        }
        return features, states, starts[:, 0], mask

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
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
