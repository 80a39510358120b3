"""Steps in memory, appended one at a time."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lab.experience.episode import ENDINGS, Episode, StepState
from lab.experience.schema import Field, Schema
from lab.maths import returns
from lab.util.errors import InputError
from lab.util.trees import Tree, count_bytes, map_tree, stack, take


class StepArrays(NamedTuple):
    """One step's values, or all steps' with time on the first axis."""

    observations: Tree
    actions: Tree
    rewards: Any
    states: Any


class StepBuffer:
    """Past `max_size` steps, the oldest go one at a time."""

    def __init__(self, max_size: int | None = None) -> None:
        if max_size is not None and max_size < 1:
            raise InputError(f"max_size must be at least 1, or None for no limit, not {max_size}")
        self._steps: deque[StepArrays] = deque(maxlen=max_size)
        self._schema: Schema | None = None
        self._shuffled = False

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def nbytes(self) -> int:
        return len(self) * count_bytes(tuple(self._steps[0])) if self._steps else 0

    def append(self, observation: Tree, action: Tree, reward: float, state: int = StepState.RUNNING) -> None:
        """Add a copy of a step, unless its state is unknown."""
        if StepState(state) == StepState.UNKNOWN:
            return
        observation, action = map_tree(np.array, (observation, action))
        schema = Schema(*map_tree(lambda value: Field.of(value[np.newaxis]), (observation, action)))
        self._schema = self._schema or schema
        self._schema.check_same("the buffer", schema, "the new step")
        self._steps.append(StepArrays(observation, action, np.float64(reward), np.int8(state)))

    def extend(self, episode: Episode) -> None:
        """Add an episode's steps. An unfinished one counts as truncated, so that it does not run into the next."""
        rewards = np.zeros(len(episode)) if episode.rewards is None else episode.rewards
        for step, reward in enumerate(rewards):
            state = _last_state(episode) if step == len(episode) - 1 else StepState.RUNNING
            self.append(take(episode.observations, step), take(episode.actions, step), reward, state)

    def clear(self) -> None:
        self._steps.clear()
        self._schema, self._shuffled = None, False

    def arrays(self) -> StepArrays:
        if not self._steps:
            raise InputError("the buffer is empty")
        return stack(self._steps)

    def shuffle(self, seed: int | None = None) -> None:
        """Reorder the steps, each with all its fields. They no longer form episodes afterwards."""
        steps = list(self._steps)
        self._replace([steps[index] for index in np.random.default_rng(seed).permutation(len(steps))])
        self._shuffled = True

    def subsample(self, every: int) -> None:
        """Keep each episode's steps 0, `every`, 2 × `every`, ... and its last."""
        if every < 1:
            raise InputError(f"subsampling keeps every n-th step, so n must be at least 1, not {every}")
        self._replace([step for run in self._runs() for step in (*run[:-1:every], run[-1])])

    def episodes(self) -> Iterator[Episode]:
        for run in self._runs():
            observations, actions, rewards, states = stack(run)
            yield Episode(observations, actions, rewards, **ENDINGS[states[-1]])

    def episode_returns(self) -> np.ndarray:
        return np.array([sum(step.rewards for step in run) for run in self._runs()])

    def reward_to_go(self, gamma: float, next_values: np.ndarray | None = None) -> np.ndarray:
        """With the value of each step's next observation, episodes that were cut short are bootstrapped."""
        rewards, terminated, ended = self._signals()
        next_values = np.zeros(len(self)) if next_values is None else next_values
        return returns.discounted_returns(rewards, terminated, ended, next_values, gamma)

    def gae(self, values: np.ndarray, next_values: np.ndarray, gamma: float, lam: float) -> np.ndarray:
        """Advantages, from the values of each step's observation and of its real next one."""
        rewards, terminated, ended = self._signals()
        return returns.gae(rewards, np.asarray(values), np.asarray(next_values), terminated, ended, gamma, lam)

    def _signals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Done has no known next observation, so it is never bootstrapped from."""
        steps = [step for run in self._runs() for step in run]
        states = np.array([step.states for step in steps])
        ended = states != StepState.RUNNING
        return np.array([step.rewards for step in steps]), ended & (states != StepState.TRUNCATED), ended

    def _runs(self) -> Iterator[list[StepArrays]]:
        if self._shuffled:
            raise InputError("the steps have been shuffled, so they no longer form episodes")
        run = []
        for step in self._steps:
            run.append(step)
            if step.states != StepState.RUNNING:
                yield run
                run = []
        if run:
            yield run

    def _replace(self, steps: list[StepArrays]) -> None:
        self._steps = deque(steps, self._steps.maxlen)


def _last_state(episode: Episode) -> StepState:
    if episode.terminated:
        return StepState[episode.outcome.upper()] if episode.outcome else StepState.TERMINATED
    return StepState.DONE if episode.terminated is None else StepState.TRUNCATED
