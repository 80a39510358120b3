"""Gradient steps on minibatches of a rollout, and their diagnostics. Each costs microseconds, so little is Python."""

from collections.abc import Callable, Iterator
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lab.agent.algorithms.base import Algorithm
from lab.agent.memory.mirror import fits_on
from lab.agent.records import Features, as_sequences, select, to_tensors
from lab.util.errors import InputError


def shuffled_minibatches(rng: np.random.Generator, count: int, size: int) -> Iterator[np.ndarray]:
    """Yield one epoch: the indices up to `count` in a random order, `size` at a time."""
    order = rng.permutation(count)
    return (order[start : start + size] for start in range(0, count, size))


def shuffled_sequences(
    rng: np.random.Generator, count: int, num_envs: int, size: int, length: int
) -> Iterator[np.ndarray]:
    """Yield one epoch of a time-major rollout as (steps, sequences) indices, at most `size` at a time.

    All sequences have one length. Where that does not divide the rollout, each environment's last two overlap.
    """
    steps = count // num_envs
    length = min(length, size, steps)
    times = np.minimum(np.arange(0, steps, length), steps - length)
    firsts = (times[:, None] * num_envs + np.arange(num_envs)).ravel()
    offsets = np.arange(length)[:, None] * num_envs
    return (firsts[chosen] + offsets for chosen in shuffled_minibatches(rng, len(firsts), size // length))


class Minibatches:
    """Calls an algorithm's `step` on chosen samples. Gathering and augmenting them is part of the same replay."""

    def __init__(self, algorithm: Any) -> None:
        self.algorithm = algorithm
        self._captured = algorithm.setup.engine.capture(self._step, optional=True)

    def of(self, samples: Any, *extras: Tensor, settings: tuple[float, ...]) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function of indices that calls `step(samples[indices], *extras[indices], *settings)`.

        `samples` is a record of arrays with an `observation`, which stays on the CPU if the device has no room.
        Indices with two axes, (steps, sequences), make a time-major minibatch that recurrent networks unroll.
        """
        device = self.algorithm.setup.device
        fits = fits_on(device, sum(part.nbytes for part in samples.observation.values()))
        observation = to_tensors(samples.observation, device if fits else torch.device("cpu"))
        samples = self.algorithm.tensors(samples._replace(observation={}))
        return self._captured.repeated(samples, observation, extras, settings)

    def _step(self, indices: Tensor, samples: Any, observation: Features, extras: Any, settings: Any) -> Tensor:
        algorithm, sequences = self.algorithm, indices.shape[-1]
        indices = indices.flatten()
        chosen = algorithm.tensors({key: select(part, indices.to(part.device)) for key, part in observation.items()})
        minibatch = select(samples, indices)._replace(observation=algorithm.augment(as_sequences(chosen, sequences)))
        return algorithm.step(minibatch, *select(extras, indices), *settings)


def stack_diagnostics(algorithm: Algorithm, step: Callable[..., dict[str, Tensor]]) -> Callable[..., Tensor]:
    """Return `step` with its diagnostics as one vector in the order of `logged`, which a replay hands back soonest."""
    return update_wrapper(partial(_stacked, algorithm, step), step)


def _stacked(algorithm: Algorithm, step: Callable[..., Any], *arguments: Any) -> Tensor:
    named, logged = step(*arguments), algorithm.logged
    if isinstance(named, Tensor):
        return named
    if unknown := sorted(named.keys() - set(logged)):
        raise InputError(f"{type(algorithm).__name__}'s step returns {unknown}; add them to its `logged`")
    last = max(named, key=logged.index)
    names = logged[: logged.index(last) + 1]
    return torch.stack([named[name] if name in named else named[last] * torch.nan for name in names]).detach()


def mean_diagnostics(algorithm: Algorithm, stacked: list[np.ndarray]) -> dict[str, float]:
    """Average the vectors that steps gave, and name the results."""
    return dict(zip(algorithm.logged, np.mean(stacked, axis=0).tolist(), strict=False))
