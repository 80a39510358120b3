"""From a dataset's episodes to an algorithm's units, refusing whatever does not fit the environment."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain
from typing import Protocol

import numpy as np
from gymnasium import Space, spaces

from lab.agent.actions import Actions, BoxActions, DiscreteActions, NestedActions
from lab.agent.datasets.arranging import arrangement
from lab.agent.datasets.config import DatasetConfig
from lab.agent.datasets.fitting import check_action_space, fit_observations
from lab.agent.memory.recorded import EncodedEpisode, Recorded, Steps
from lab.agent.observations import Observations
from lab.env.config import EnvConfig
from lab.env.normalisers import RewardTransform
from lab.env.spaces import batch_leaves, choice_counts, space_leaves
from lab.env.wrappers.preprocessing import Transform
from lab.experience.dataset import Dataset
from lab.experience.episode import Episode
from lab.util.errors import InputError
from lab.util.machine import available_memory
from lab.util.trees import Tree, leaves

_BOUND_TOLERANCE = 1e-3  # in half-ranges; some formats round what they store


class Encodings(Protocol):
    """How an agent encodes observations and actions: an algorithm's `Setup`, or a trained policy."""

    @property
    def observations(self) -> Observations: ...
    @property
    def actions(self) -> Actions: ...


def read_steps(
    dataset: Dataset, config: DatasetConfig, agent: Encodings, needs_rewards: bool, env: EnvConfig | None = None
) -> Recorded:
    """Read the whole dataset as this algorithm sees it. Raw pictures are preprocessed as those of `env` are."""
    if dataset.legend.observation:
        arrange = arrangement(dataset.legend, agent.observations.space, agent.actions.space)
        dataset = Dataset.from_episodes(map(arrange, dataset))
    prepare = fit_observations(dataset.schema.observation, agent.observations.space, env)
    check_action_space(dataset, agent.actions.space)
    if needs_rewards and not dataset.schema.has_rewards:
        raise InputError("dataset.path: the data has no rewards, so only BehaviourCloning can learn from it")
    if config.action_clipping is not None and not agent.actions.dimensions:
        raise InputError(f"dataset.action_clipping needs Box actions, but these are {agent.actions.space}")
    return Recorded(_encoded(dataset, prepare, config, agent), agent.observations)


def offline_rewards(steps: Steps, env: EnvConfig, gamma: float) -> np.ndarray:
    """Return the rewards of whole episodes as they are learnt from, given all of them at once.

    `normalize_reward` divides by the standard deviation of the discounted return so far, as it does online.
    """

    def transform(reward: np.ndarray, **without: None) -> np.ndarray:
        config = env.model_copy(update={"normalize_reward": False, **without})
        return RewardTransform(config, gamma, num_envs=0).apply(reward, steps.terminal, steps.terminal)

    reward = transform(steps.reward, clip_reward=None)
    if env.normalize_reward:
        episodes = np.split(reward, np.flatnonzero(np.diff(steps.episode)) + 1)
        returns = (accumulate(each.tolist(), lambda total, step: step + gamma * total) for each in episodes)
        reward = reward / (np.fromiter(chain.from_iterable(returns), np.float64).std() or 1)
    return transform(reward, reward_scale=None)


def _encoded(dataset: Dataset, prepare: Transform, config: DatasetConfig, agent: Encodings) -> Iterator[EncodedEpisode]:
    room = available = available_memory()
    for number, episode in enumerate(dataset):
        try:
            encoded = _encode(replace(episode, observations=prepare(episode.observations)), config, agent)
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


def _encode(episode: Episode, config: DatasetConfig, agent: Encodings) -> EncodedEpisode:
    _check_choices(episode, agent.observations.space)
    features = agent.observations.encode(episode.observations)
    reward = np.zeros(len(episode)) if episode.rewards is None else episode.rewards
    columns = [("an observation", part) for part in features.values()]
    columns += [("an action", part) for part in leaves(episode.actions).values()]
    for what, column in [*columns, ("a reward", reward)]:
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise ValueError(f"has {what} that is NaN or infinite, at step {np.argwhere(~np.isfinite(column))[0, 0]}")
    action = _own_units(episode.actions, agent.actions, config.action_clipping)
    shifted = ((reward + config.reward_shift) * (config.reward_scale or 1)).astype(np.float32)
    return EncodedEpisode(features, action, shifted, bool(episode.terminated))


def _check_choices(episode: Episode, space: Space) -> None:
    """A discrete observation outside its space would be encoded as nothing at all."""
    columns = batch_leaves(space, episode.observations)
    for path, leaf in space_leaves(space).items():
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            choices = columns[path].reshape(len(columns[path]), -1) - np.ravel(leaf.start)
            for step, _ in np.argwhere((choices < 0) | (choices >= choice_counts(leaf)) | (choices % 1 != 0)):
                raise ValueError(f"has the observation {columns[path][step]} at step {step}, which is outside {leaf}")


def _own_units(recorded: Tree, actions: Actions, clipping: tuple[float, float] | None) -> np.ndarray:
    if not isinstance(actions, NestedActions):
        return _checked_part(recorded, actions, clipping)
    given = batch_leaves(actions.space, recorded)
    parts = [_checked_part(given[path], actions.parts[path], clipping) for path in actions.columns]
    return np.hstack(parts, dtype=actions.dtype)


def _checked_part(
    recorded: np.ndarray, actions: BoxActions | DiscreteActions, clipping: tuple[float, float] | None
) -> np.ndarray:
    if clipping is not None and actions.dimensions:
        recorded = recorded.clip(*clipping)
    action = actions.from_env(recorded)
    if isinstance(actions, BoxActions):
        outside, remedy = actions.bounded & (abs(action) > 1 + _BOUND_TOLERANCE), "; dataset.action_clipping can help"
    else:
        outside, remedy = (action < 0) | (action >= actions.choices) | (recorded % 1 != 0).reshape(action.shape), ""
    if outside.any():
        step = np.argwhere(outside)[0, 0]
        raise ValueError(f"has the action {recorded[step]} at step {step}, which is outside {actions.space}{remedy}")
    return action
