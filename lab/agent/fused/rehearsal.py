"""Noticing an edited algorithm, by comparing the two engines on one small update.

Someone who changes a loss in PyTorch must not be given the compiled copy of the old one.
"""

import contextlib
import dataclasses
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from lab.agent.algorithms.base import Algorithm, Setup
from lab.agent.fused.core.compiling import cache_for, version_of
from lab.agent.fused.coverage import chain_of, networks_of
from lab.agent.fused.engine import Engine
from lab.agent.nets.config import NetConfig
from lab.agent.nets.optimiser import Optimiser
from lab.agent.nets.target import Target
from lab.agent.records import VECTOR, Choice, Transition
from lab.spec.config import Config

TOLERANCE = 1e-3
_COPIES = 5
# Caps that keep a rehearsal brief while taking every path of the real update.
_CAPS = {
    "time_horizon": 12,
    "minibatch_size": 32,
    "training_epoch": 2,
    "training_frequency": 8,
    "num_step_returns": 8,
    "training_batch_iter": 2,
    "policy_delay": 2,
    "batch_size": 20,
    "max_size": 32,
}
_FIXED = {"training_start_step": 40, "training_iter": 2}

Family = Callable[[Any], Engine]


def disagreement(algorithm: Algorithm, family: Family) -> str | None:
    """Name something that the engines compute differently, if there is anything. Agreement is remembered."""
    receipt = cache_for("agreed") / _occasion(algorithm)
    if receipt.exists():
        return None
    setup = algorithm.setup
    blocks: dict[str, Any] = {"config": _brief(setup.config), "memory": _brief(setup.memory)}
    blocks |= {"net": _soon_following(setup.net), "critic_net": _soon_following(setup.critic_net)}
    brief = dataclasses.replace(setup, **blocks, copies=_COPIES)
    verdicts = (next(differences(type(algorithm), brief, family, seed), None) for seed in range(3))
    # Best of three: by bad luck, rounding can put a sample on the other side of a kink, or no sample meet an edit.
    first, second = next(verdicts), next(verdicts)
    difference = first if (first is None) == (second is None) else next(verdicts)
    if difference is None:
        with contextlib.suppress(OSError):  # then the next run rehearses too
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()
    return difference


def differences(kind: type[Algorithm], setup: Setup, family: Family, seed: int, updates: int = 1) -> Iterator[str]:
    """Give two new algorithms the same made-up experience, one on each engine, and name what comes out unequal."""
    reference, twin = (_build(kind, setup, seed) for _ in range(2))
    engine, rng = family(twin), np.random.default_rng(seed)
    ended = np.ones(setup.copies, bool)
    for _ in range(updates):
        due = False
        while not due:
            observation, mask = _observation(setup, rng), _mask(setup, rng)
            choice = reference.act(observation, mask)
            yield from _unequal({"acting": choice}, {"acting": engine.act(observation, mask)})
            transition = _transition(setup, rng, observation, mask, choice, starts=ended)
            ended = transition.ended
            for algorithm in (reference, twin):
                algorithm.frame += setup.copies
                due = algorithm.observe(transition)
        yield from _unequal(_outcome(reference, reference, seed), _outcome(twin, engine, seed))
        observation, mask = _observation(setup, rng), _mask(setup, rng)  # now that any warm-up is over
        twin.load_state_dict(reference.state_dict())
        yield from _unequal({"acting": reference.act(observation, mask)}, {"acting": engine.act(observation, mask)})


def _build(kind: type[Algorithm], setup: Setup, seed: int) -> Algorithm:
    with torch.random.fork_rng(devices=[]):  # the real run's random numbers are left alone
        torch.default_generator.manual_seed(seed)
        return kind(dataclasses.replace(setup, rng=np.random.default_rng(seed + 1)))


def _outcome(algorithm: Algorithm, engine: Algorithm | Engine, seed: int) -> dict[str, Any]:
    """Update, and return the diagnostics and what changed."""
    rng, optimisers = np.random.default_rng(seed), algorithm.parts(Optimiser)
    for optimiser in optimisers.values():
        # Move away from the policy that acted and from the targets, or clipping and targets would go untested.
        for weights in optimiser.parameters:
            spread = 0.4 / max(16, weights.shape[-1]) ** 0.5
            weights.data += torch.from_numpy(rng.normal(0, spread, weights.shape).astype(np.float32))
        optimiser.schedule(algorithm.frame)
    moving: dict[str, Any] = {**optimisers, **algorithm.parts(Target)}
    before = {name: part.weights.clone() for name, part in moving.items()}
    outcome = {name: float(torch.as_tensor(value).detach()) for name, value in engine.update().items()}
    parts = {f"the step of {name}": part.weights - before[name] for name, part in moving.items()}
    for name, optimiser in optimisers.items():
        parts[f"the gradients of {name}"] = optimiser.first_moment, optimiser.second_moment.sqrt()
    priorities = getattr(getattr(algorithm, "replay", None), "priorities", None)
    counts = {"opt_step": algorithm.opt_step, "the random numbers drawn": algorithm.rng.random()}
    return (
        outcome
        | parts
        | counts
        | {"priorities": priorities and (priorities.tree, priorities.highest, priorities.known)}
    )


def _unequal(expected: dict[str, Any], found: dict[str, Any]) -> Iterator[str]:
    for name in expected | found:
        if name not in expected or name not in found or not _close(expected[name], found[name]):
            yield name


def _close(expected: Any, found: Any) -> bool:
    if isinstance(expected, tuple):
        return all(map(_close, expected, found))
    if expected is None or found is None:
        return expected is found
    expected, found = np.asarray(expected), np.asarray(found)
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return False
    if np.isnan(expected).any():
        return bool(np.isnan(found).any())
    rounding = 1e-5 if expected.ndim == 0 else 1e-7 * expected.size**0.5
    return bool(np.linalg.norm(found - expected) <= TOLERANCE * np.linalg.norm(expected) + rounding)


def _observation(setup: Setup, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {VECTOR: rng.standard_normal((setup.copies, *setup.observations.shapes[VECTOR]), np.float32)}


def _mask(setup: Setup, rng: np.random.Generator) -> np.ndarray | None:
    if not setup.masked:
        return None
    actions = setup.discrete_actions
    mask = rng.random((setup.copies, sum(actions.choices))) < 0.5
    for slot in actions.slots:
        mask[:, rng.integers(slot.start, slot.stop)] = True
    return mask


def _transition(
    setup: Setup, rng: np.random.Generator, observation: Any, mask: Any, choice: Choice, starts: np.ndarray
) -> Transition:
    following, luck = _observation(setup, rng), rng.random(setup.copies)
    return Transition(
        observation=observation,
        raw_observation=observation,
        mask=mask,
        starts=starts,
        action=choice.action,
        outputs=choice.outputs,
        reward=2 * rng.standard_normal(setup.copies, np.float32),
        terminal=luck < 0.15,
        ended=luck < 0.3,
        next_observation=following,
        raw_next_observation=following,
        next_mask=_mask(setup, rng),
    )


def _brief(config: Config) -> Config:
    capped = {key: min(value, _CAPS[key]) for key, value in config if key in _CAPS and value is not None}
    return config.model_copy(update=capped | {key: _FIXED[key] for key, _ in config if key in _FIXED})


def _soon_following(net: NetConfig) -> NetConfig:
    """Make a target that follows only now and then do so within the rehearsal."""
    periodic = net.update_type == "replace" or net.update_frequency is not None
    return net.model_copy(update={"update_frequency": _COPIES}) if periodic else net


def _occasion(algorithm: Algorithm) -> str:
    """Return a name for this version of the code, and for the paths through it that this spec takes."""
    setup, package, process = algorithm.setup, Path(__file__).parents[2], psutil.Process()
    sources = [*(package / "agent").rglob("*.py"), *(package / "maths").glob("*.py")]
    # After an edit this process may be running the old code, so its verdict must not stand for anyone else's.
    edited_since_start = any(path.stat().st_mtime > process.create_time() for path in sources)
    facts = [
        version_of(*sources),
        edited_since_start and (process.pid, process.create_time()),
        torch.__version__,
        [_functions_in(kind) + _functions_in(sys.modules[kind.__module__]) for kind in type(algorithm).__mro__[:-2]],
        [_switches(config.model_dump()) for config in (setup.config, setup.memory, setup.net, setup.critic_net)],
        sorted({type(layer).__name__ for network in networks_of(algorithm) for layer in chain_of(network)}),
        (type(setup.actions).__name__, setup.actions.size > 1, setup.masked, setup.observations.settings),
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _functions_in(namespace: Any) -> list[tuple[Any, ...]]:
    """A function that was replaced while running, as in a notebook, changes no file."""
    functions = [each for each in vars(namespace).values() if inspect.isfunction(each)]
    return [
        (
            each.__module__,
            each.__qualname__,
            each.__code__.co_code,
            [value for value in each.__code__.co_consts if isinstance(value, int | float)],
        )
        for each in functions
    ]


def _switches(value: Any) -> Any:
    """Of a number keep only whether it is 0 or 1, so that the trials of a search share one rehearsal."""
    if isinstance(value, dict):
        return {key: _switches(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_switches(each) for each in value]
    return "number" if isinstance(value, int | float) and value not in (0, 1) else value
