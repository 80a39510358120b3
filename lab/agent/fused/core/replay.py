"""Sampling from a `Replay`'s own arrays: uniform or prioritised, with n-step targets and the newest steps forced in."""

import numpy as np

from lab.agent.fused.core.compiling import inlined, kernel
from lab.agent.fused.core.structs import Doubles, FlagMatrix, Flags, Floats, Integers, Matrix, Struct


class Sampler(Struct):
    """A replay, and the batch last drawn from it."""

    observation: Matrix  # (capacity, features), like the next
    next_observation: Matrix
    next_mask: FlagMatrix  # no rows without masks
    reward: Floats
    terminal: Flags
    starts: Flags
    added: int
    copies: int
    forced: int
    n_step: int
    gamma: float
    # Observations are normalised as they are read.
    mean: Floats  # of one observation; a row may join several
    inverse_std: Floats
    clip: float
    # Prioritised replay, as in `Priorities`.
    tree: Doubles  # empty for uniform replay
    highest: Doubles  # one number
    known: int
    alpha: float
    beta: float
    epsilon: float
    # The batch. A target is `earned` + `discount` times the value of the observation after its `last` step.
    places: Integers
    last: Integers
    earned: Floats
    discount: Floats
    weight: Floats
    target: Floats  # the learner fills in these two
    error: Floats  # its size, for `reprioritise`


@kernel
def admit(sampler: Sampler) -> None:
    """Give the steps that have come since the last round the highest priority so far."""
    if len(sampler.tree):
        capacity = len(sampler.reward)
        for step in range(max(sampler.known, sampler.added - capacity), sampler.added):
            _assign(sampler.tree, step % capacity, sampler.highest[0])


@kernel
def draw(sampler: Sampler, fractions: Doubles) -> None:
    """Choose a batch, given a uniform random number in [0, 1) for each sample."""
    capacity, size, tree = len(sampler.reward), len(fractions), sampler.tree
    for i in range(size):
        if i >= size - sampler.forced:
            sampler.places[i] = (sampler.added - size + i) % capacity
        elif len(tree):
            sampler.places[i] = _find(tree, fractions[i])
        else:
            sampler.places[i] = int(fractions[i] * min(sampler.added, capacity))
        _look_ahead(sampler, i)
    if len(tree):
        leaves, lowest = len(tree) // 2, np.inf
        for i in range(size):
            lowest = min(lowest, tree[leaves + sampler.places[i]])
        for i in range(size):
            sampler.weight[i] = (lowest / tree[leaves + sampler.places[i]]) ** sampler.beta


@kernel
def read_observations(sampler: Sampler, after: bool, start: int, count: int, inputs: Matrix) -> None:
    """Write what `count` samples of the batch saw, before or after their steps, into a network's first inputs."""
    source, places = (sampler.next_observation, sampler.last) if after else (sampler.observation, sampler.places)
    clip = np.float32(sampler.clip)
    for feature in range(source.shape[1]):
        mean, scale = sampler.mean[feature % len(sampler.mean)], sampler.inverse_std[feature % len(sampler.mean)]
        for i in range(count):
            inputs[feature, i] = min(max((source[places[start + i], feature] - mean) * scale, -clip), clip)


@kernel
def reprioritise(sampler: Sampler) -> None:
    if len(sampler.tree):
        for i in range(len(sampler.places)):
            priority = (sampler.error[i] + sampler.epsilon) ** sampler.alpha
            sampler.highest[0] = max(sampler.highest[0], priority)
            _assign(sampler.tree, sampler.places[i], priority)


@inlined
def _look_ahead(sampler: Sampler, i: int) -> None:
    """Sum up to n rewards, stopping at the end of the episode or of the data."""
    capacity, place = len(sampler.reward), sampler.places[i]
    earned, discount = float(sampler.reward[place]), sampler.gamma
    for _ in range(1, sampler.n_step):
        newer = (sampler.added - 1 - place) % capacity  # how many steps came after this one
        following = (place + sampler.copies) % capacity
        if sampler.terminal[place] or newer < sampler.copies or sampler.starts[following]:
            break
        place = following
        earned += discount * sampler.reward[place]
        discount *= sampler.gamma
    sampler.last[i], sampler.earned[i] = place, earned
    sampler.discount[i] = 0.0 if sampler.terminal[place] else discount


@inlined
def _find(tree: Doubles, fraction: float) -> int:
    leaves, mass, node = len(tree) // 2, fraction * tree[1], 1
    while node < leaves:
        node *= 2
        if mass >= tree[node] and tree[node + 1] > 0:
            mass -= tree[node]
            node += 1
    return node - leaves


@inlined
def _assign(tree: Doubles, place: int, priority: float) -> None:
    node = len(tree) // 2 + place
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]
