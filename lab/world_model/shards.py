"""Rollouts and their latents on disk, in files small enough to stream."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lab.experience.dataset import load
from lab.experience.episode import Episode
from lab.runtime.checkpoint import read_state
from lab.util.errors import DamagedFileError

STEPS_PER_DRAW = 100  # gradient steps on one draw of files, when they do not all fit in memory


def read_rollouts(path: Path) -> list[Episode]:
    return list(load(_present(path)))


def latent_path(folder: Path, rollout_file: str) -> Path:
    return folder / f"{Path(rollout_file).stem}.safetensors"


def read_latents(path: Path) -> list[Episode]:
    """Their observations are (T + 1, 2, latent size) means and log-variances."""
    state = read_state(_present(path))
    ends = np.cumsum(state["lengths"])[:-1]
    statistics = np.split(state["statistics"], ends + np.arange(1, len(ends) + 1))
    return list(map(Episode, statistics, np.split(state["actions"], ends)))


class Stream:
    """Keeps a random choice of the files in memory. Which ones follows from the step alone, so it needs no state.

    The loaders of `lab.experience` cannot serve: they draw other batches than stored runs go on with, and they could
    resume only by reading again all that came before.
    """

    def __init__(
        self, files: Sequence[Path], read: Callable[[Path], list[Episode]], megabytes: float, seed: int
    ) -> None:
        self._files, self._read, self._capacity, self._seed = files, read, megabytes * 1e6, seed
        self._draw: int | None = None
        self._all_fit = False
        self._episodes: list[Episode] = []

    def choose(self, step: int, count: int, rng: np.random.Generator) -> list[Episode]:
        """Return `count` episodes, each as likely as it is long."""
        if self._draw != step // STEPS_PER_DRAW and not self._all_fit:
            self._refill(step // STEPS_PER_DRAW)
        chosen = np.searchsorted(self._ends, rng.integers(self._ends[-1], size=count), side="right")
        return [self._episodes[index] for index in chosen]

    def _refill(self, draw: int) -> None:
        self._draw, self._episodes = draw, []
        loaded: dict[int, list[Episode]] = {}
        free = self._capacity
        for index in np.random.default_rng([self._seed, draw]).permutation(len(self._files)).tolist():
            loaded[index] = self._read(self._files[index])
            free -= sum(episode.observations.nbytes for episode in loaded[index])
            if free < 0:
                break
        self._all_fit = free >= 0
        self._episodes = [episode for index in sorted(loaded) for episode in loaded[index]]
        self._ends = np.cumsum([len(episode.actions) for episode in self._episodes])


def sequences(
    episodes: list[Episode], max_steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut up to `max_steps` steps from each episode. Return the statistics, the actions, and their validity mask."""
    lengths = np.array([len(episode.actions) for episode in episodes])
    kept = np.minimum(lengths, max_steps)
    starts, steps = rng.integers(lengths - kept + 1), kept.max()
    statistics = np.zeros((len(episodes), steps + 1, *episodes[0].observations.shape[1:]), np.float32)
    actions = np.zeros((len(episodes), steps, episodes[0].actions.shape[1]), np.float32)
    for row, (episode, start, length) in enumerate(zip(episodes, starts, kept, strict=True)):
        statistics[row, : length + 1] = episode.observations[start : start + length + 1]
        actions[row, :length] = episode.actions[start : start + length]
    return statistics, actions, np.arange(steps) < kept[:, None]


def _present(path: Path) -> Path:
    if not path.is_file():
        raise DamagedFileError(f"{path} is missing, and the run cannot go on without it")
    return path
