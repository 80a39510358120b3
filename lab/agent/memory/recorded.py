"""A dataset in memory, as steps to learn from. Each observation is held once, and stacks are put together when read."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lab.agent.observations import Observations
from lab.agent.records import Features, select
from lab.util.errors import InputError


class EncodedEpisode(NamedTuple):
    """T steps, with observations as features and actions as the algorithm gives them."""

    features: Features  # T + 1 rows, or T where the final observation is unknown
    action: np.ndarray
    reward: np.ndarray
    terminated: bool


class Steps(NamedTuple):
    """One entry for each step. Rows are those of `Recorded.features`."""

    episode: np.ndarray
    first_row: np.ndarray  # of its episode
    row: np.ndarray
    next_row: np.ndarray  # its own row, where the next observation is unknown
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray


class Recorded:
    """Holds `features`, one row for each observation, and the `steps` that refer to them."""

    def __init__(self, episodes: Iterable[EncodedEpisode], observations: Observations) -> None:
        self.observations = observations
        rows = 0
        features: dict[str, _Growing] = {}
        columns = [_Growing() for _ in Steps._fields]
        for number, episode in enumerate(episodes):
            for key, part in episode.features.items():
                features.setdefault(key, _Growing()).append(part)
            count = len(next(iter(episode.features.values())))
            for column, values in zip(columns, _steps_of(episode, number, rows, count), strict=True):
                column.append(values)
            rows += count
        self.features = {key: part.array() for key, part in features.items()}
        self.steps = Steps(*(column.array() for column in columns))

    def select(self, every: int, bootstrapped: bool) -> Steps:
        """Return every n-th step of each episode, and its last.

        If they are to be `bootstrapped` from, leave out those that lead on to an observation that is not known.
        """
        steps = self.steps
        last = np.append(np.diff(steps.episode) != 0, True)
        kept = last | ((steps.row - steps.first_row) % every == 0)
        if bootstrapped:
            kept &= steps.terminal | (steps.next_row != steps.row)
        if not kept.any():
            raise InputError("dataset.path: no step has a known next observation, so no value can be learnt")
        return select(steps, kept)

    def seen(self, steps: Steps, after: bool = False) -> Features:
        """Return the raw features before or after the steps. An episode's first observation fills a short history."""
        rows, history = steps.next_row if after else steps.row, self.observations.history
        if history == 1:
            return {key: part.take(rows, 0) for key, part in self.features.items()}
        window = np.maximum(rows[:, None] + np.arange(1 - history, 1), steps.first_row[:, None])
        return {key: part[window].reshape(len(rows), -1, *part.shape[2:]) for key, part in self.features.items()}


def _steps_of(episode: EncodedEpisode, number: int, first_row: int, rows: int) -> Steps:
    length = len(episode.action)
    row = first_row + np.arange(length)
    return Steps(
        np.full(length, number),
        np.full(length, first_row),
        row,
        np.minimum(row + 1, first_row + rows - 1),
        episode.action,
        episode.reward,
        (row == row[-1]) & episode.terminated,
    )


class _Growing:
    """An array that is appended to in place: joining pieces at the end would need twice the memory."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._layout: Any = np.dtype(bool)

    def append(self, rows: np.ndarray) -> None:
        self._layout = np.dtype((rows.dtype, rows.shape[1:]))
        self._bytes += rows.tobytes()

    def array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._layout)
