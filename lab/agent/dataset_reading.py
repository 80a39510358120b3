"""From a dataset's episodes to the learner's units, refusing whatever does not fit the environment."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.agent.actions import Actions, BoxActions
from lab.agent.algorithms.base import Setup
from lab.agent.dataset_config import DatasetConfig
from lab.agent.memory.recorded import EncodedEpisode, Recorded
from lab.env.collector import Step
from lab.env.normalisers import LearnerView
from lab.env.spaces import batch_leaves, choice_counts, space_leaves
from lab.experience.dataset import Dataset
from lab.experience.episode import Episode
from lab.experience.schema import Field
from lab.experience.spaces import space_fields
from lab.experience.tree import leaves
from lab.util.errors import InputError
from lab.util.machine import available_memory

_BOUND_TOLERANCE = 1e-3  # in half-ranges; some formats round what they store


def read_steps(dataset: Dataset, config: DatasetConfig, setup: Setup, needs_rewards: bool) -> Recorded:
    """Read the whole dataset as this algorithm sees it."""
    _check_observations(dataset, setup.observations.space)
    _check_action_space(dataset, setup.actions.space)
    if needs_rewards and not dataset.schema.has_rewards:
        raise InputError("dataset.path: the data has no rewards, so only BehaviourCloning can learn from it")
    if config.action_clipping is not None and not isinstance(setup.actions, BoxActions):
        raise InputError(f"dataset.action_clipping needs Box actions, but these are {setup.actions.space}")
    return Recorded(_encoded(dataset, config, setup), setup.observations)


def learner_rewards(view: LearnerView, reward: np.ndarray, terminal: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Return one reward for each of the view's copies, scaled and clipped as the environment's own would be."""
    unused: Any = None
    return view(Step(unused, unused, reward, unused, terminal, ended, None, None, None, [], False))[0]


def _encoded(dataset: Dataset, config: DatasetConfig, setup: Setup) -> Iterator[EncodedEpisode]:
    room = available = available_memory()
    for number, episode in enumerate(dataset):
        try:
            encoded = _encode(episode, config, setup)
        except ValueError as error:
            raise InputError(f"dataset.path: episode {number} {error}") from None
        room -= sum(part.nbytes for part in encoded.features.values())
        if room < 0:
            raise InputError(
                f"dataset.path: its first {number + 1:,} episodes already take the {available / 1e9:.1f} GB of memory "
                "that is available; choose fewer with a glob or dataset.name_filter"
            )
        yield encoded
    if room == available:
        raise dataset.emptiness()


def _encode(episode: Episode, config: DatasetConfig, setup: Setup) -> EncodedEpisode:
    _check_choices(episode, setup.observations.space)
    features = setup.observations.encode(episode.observations)
    reward = np.zeros(len(episode)) if episode.rewards is None else episode.rewards
    columns = [*(("an observation", part) for part in features.values()), ("an action", episode.actions)]
    for what, column in [*columns, ("a reward", reward)]:
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise ValueError(f"has {what} that is NaN or infinite, at step {np.argwhere(~np.isfinite(column))[0, 0]}")
    action = episode.actions if config.action_clipping is None else episode.actions.clip(*config.action_clipping)
    shifted = (reward + config.reward_shift).astype(np.float32)
    return EncodedEpisode(features, _own_units(action, setup.actions), shifted, bool(episode.terminated))


def _check_choices(episode: Episode, space: Space) -> None:
    """A discrete observation outside its space would be encoded as nothing at all."""
    columns = batch_leaves(space, episode.observations)
    for path, leaf in space_leaves(space).items():
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            choices = columns[path].reshape(len(columns[path]), -1) - np.ravel(leaf.start)
            for step, _ in np.argwhere((choices < 0) | (choices >= choice_counts(leaf))):
                raise ValueError(f"has the observation {columns[path][step]} at step {step}, which is outside {leaf}")


def _own_units(recorded: np.ndarray, actions: Actions) -> np.ndarray:
    action = actions.from_env(recorded)
    if isinstance(actions, BoxActions):
        outside, remedy = actions.bounded & (abs(action) > 1 + _BOUND_TOLERANCE), "; dataset.action_clipping can help"
    else:
        outside, remedy = (action < 0) | (action >= actions.choices) | (recorded % 1 != 0).reshape(action.shape), ""
    if outside.any():
        step = np.argwhere(outside)[0, 0]
        raise ValueError(f"has the action {recorded[step]} at step {step}, which is outside {actions.space}{remedy}")
    return action


def _check_observations(dataset: Dataset, space: Space) -> None:
    found, wanted = (leaves(tree, "observation") for tree in (dataset.schema.observation, space_fields(space)))
    for path in found | wanted:
        if not (path in found and path in wanted and _alike(found[path], wanted[path])):
            raise _mismatch(path, found.get(path, "absent"), wanted.get(path, "absent"))


def _check_action_space(dataset: Dataset, space: Space) -> None:
    """The values are checked as they are read. A space that was stored must agree too, unless it has no bounds."""
    field = dataset.schema.action
    if not isinstance(field, Field) or field.dtype == "str" or field.size != math.prod(space.shape or ()):
        raise _mismatch("the action", field, space)
    if all(source.action_space is None for source in dataset.sources):
        if isinstance(space, spaces.Box) and space.dtype.kind == "f" and np.dtype(field.dtype).kind != "f":
            raise _mismatch("the action", field, space)
        return
    stored = dataset.action_space
    if isinstance(stored, spaces.Box) and isinstance(space, spaces.Box):
        there, here = (np.ravel([each.low, each.high]) for each in (stored, space))
        agree = not stored.is_bounded() or np.allclose(there, here)
    else:
        agree = choice_counts(stored) == choice_counts(space)
    if not agree:
        raise _mismatch("the action", stored, space)


def _alike(found: Field, wanted: Field) -> bool:
    """Formats differ in the width of their numbers and in axes of length 1, but pictures must be just the same."""
    if wanted.is_picture:
        return found.shape == wanted.shape and (found.dtype == "uint8") == (wanted.dtype == "uint8")
    return found.dtype != "str" and [n for n in found.shape if n != 1] == [n for n in wanted.shape if n != 1]


def _mismatch(what: str, found: object, wanted: object) -> InputError:
    return InputError(f"the dataset does not fit the environment: {what} is {found} in the data, but {wanted} in env")
