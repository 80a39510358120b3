"""Rollouts and their latents on disk, in files small enough to stream."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lab.experience.dataset import load
from lab.runtime.checkpoint import read_state
from lab.util.errors import DamagedFileError

STEPS_PER_DRAW = 100  # gradient steps on one draw of files, when they do not all fit in memory


class Track(NamedTuple):
    """An episode, as a stage learns from it."""

    observations: np.ndarray  # T + 1 frames, or (T + 1, 2, latent size) means and log-variances
    actions: np.ndarray  # T rows


def read_rollouts(path: Path) -> list[Track]:
    return [Track(episode.observations, episode.actions) for episode in load(_present(path))]


def latent_path(folder: Path, rollout_file: str) -> Path:
    return folder / f"{Path(rollout_file).stem}.safetensors"


def read_latents(path: Path) -> list[Track]:
    state = read_state(_present(path))
    ends = np.cumsum(state["lengths"])[:-1]
    statistics = np.split(state["statistics"], ends + np.arange(1, len(ends) + 1))
    return list(map(Track, statistics, np.split(state["actions"], ends)))


class Stream:
    """Keeps a random choice of the files in memory. Which ones follows from the step alone, so it needs no state."""

    def __init__(self, files: Sequence[Path], read: Callable[[Path], list[Track]], megabytes: float, seed: int) -> None:
        self._files, self._read, self._room, self._seed = files, read, megabytes * 1e6, seed
        self._draw: int | None = None
        self._all_fit = False
        self._tracks: list[Track] = []

    def choose(self, step: int, count: int, rng: np.random.Generator) -> list[Track]:
        """Return `count` episodes, each as likely as it is long."""
        if self._draw != step // STEPS_PER_DRAW and not self._all_fit:
            self._refill(step // STEPS_PER_DRAW)
        chosen = np.searchsorted(self._ends, rng.integers(self._ends[-1], size=count), side="right")
        return [self._tracks[index] for index in chosen]

    def _refill(self, draw: int) -> None:
        self._draw, self._tracks = draw, []
        held: dict[int, list[Track]] = {}
        room = self._room
        for index in np.random.default_rng([self._seed, draw]).permutation(len(self._files)).tolist():
            held[index] = self._read(self._files[index])
            room -= sum(track.observations.nbytes for track in held[index])
            if room < 0:
                break
        self._all_fit = room >= 0
        self._tracks = [track for index in sorted(held) for track in held[index]]
        self._ends = np.cumsum([len(track.actions) for track in self._tracks])


def _present(path: Path) -> Path:
    if not path.is_file():
        raise DamagedFileError(f"{path} is missing, and the run cannot go on without it")
    return path
