"""The train.hdf5 and validation.hdf5 that are made from run folders."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lab.experience.episode import Episode, StepState
from lab.experience.formats import hdf5_files
from lab.experience.formats.hdf5_files import member, open_hdf5, read_rows
from lab.experience.formats.runs import shared
from lab.experience.formats.source import Fault, IndexedSource
from lab.experience.formats.writing import WriteJob
from lab.experience.schema import Field, Schema
from lab.experience.uris import natural_order
from lab.util.trees import take

GROUP = "dataset"


def holds_runs(file: h5py.File) -> bool:
    name = GROUP if GROUP in file else next(iter(file), None)
    if name is None or not isinstance(group := member(file, name), h5py.Group):
        return False
    return "actions" in group or "observations" in group or (name == GROUP and not len(group))


class RunHdf5Source(IndexedSource):
    """Its group is named `dataset`; an older layout has one group for each run."""

    format = "hdf5"

    def open(self) -> None:
        self._spans: list[tuple[str, int, int]] = []
        with open_hdf5(self.uri) as file:
            for name in [GROUP] if GROUP in file else sorted(file, key=natural_order):
                group = member(file, name)
                if len(group):
                    self._index(name, _columns(group))
        self.count = len(self._spans)

    def _index(self, name: str, columns: dict[str, Any]) -> None:
        schema = Schema(Field.of(columns["observations"]), Field.of(columns["actions"]), columns["rewards"] is not None)
        self.schema = self.schema or schema
        self.schema.check_same("its first group", schema, name)
        flags = [] if columns["done"] is None else [columns["done"]]
        if not flags:
            self.note("there is no done field, so each group is taken for one episode")
        ends = hdf5_files.find_ends(flags, len(columns["actions"]), self.options)
        self._spans += [(name, start, stop) for start, stop in itertools.pairwise([0, *ends])]

    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        with open_hdf5(self.uri) as file:
            columns_of = lru_cache(1)(lambda name: _columns(member(file, name)))
            yield from self._read_each(partial(self._episode, columns_of), indices)

    def _episode(self, columns_of: Callable[[str], dict[str, Any]], index: int) -> Episode:
        name, start, stop = self._spans[index]
        rows = read_rows(columns_of(name), self.options, start, stop)
        rewards = None if rows["rewards"] is None else rows["rewards"].reshape(stop - start)
        ending = {} if rows["done"] is None else shared.ending(rows["done"].flat[-1])
        return Episode(rows["observations"], rows["actions"], rewards, **ending)


def _columns(group: h5py.Group) -> dict[str, Any]:
    columns = {name: member(group, name) for name in ("observations", "actions")}
    columns |= {name: member(group, name) if name in group else None for name in ("rewards", "done")}
    hdf5_files.check_rows(columns, len(columns["actions"]))
    return columns


def write(episodes: Iterable[Episode], path: Path, job: WriteJob) -> None:
    with hdf5_files.create_hdf5(path) as file:
        columns = hdf5_files.GrowingColumns(file.create_group(GROUP))
        for episode, next_episode in itertools.pairwise(itertools.chain(episodes, [None])):
            assert episode
            done = shared.done_codes(episode, job)
            if next_episode and done[-1] == StepState.RUNNING:
                job.lose("kind of ending: unfinished, written as Done")
                done[-1] = StepState.DONE
            row = {"observations": _observations(episode, job), "actions": job.as_vector("action", episode.actions)}
            if episode.rewards is not None:
                row["rewards"] = job.as_float32("reward", episode.rewards)[:, np.newaxis]
            job.drop(episode, "final observation", "time stamps", "infos", "seed")
            columns.append(row | {"done": done.astype(np.float32)[:, np.newaxis]})
        columns.flush()


def _observations(episode: Episode, job: WriteJob) -> np.ndarray:
    observations = take(episode.observations, slice(len(episode)))
    if (pictures := shared.as_pictures(observations)) is None:
        return job.as_vector("observation", observations)
    pictures = np.moveaxis(pictures, -1, 1)
    if pictures.shape != observations.shape:
        job.lose("observation: channels moved first")
    if pictures.dtype != np.uint8:
        return job.as_float32("observation", pictures)
    job.lose("observation: uint8 became float32 in [0, 1]")
    return pictures.astype(np.float32) / 255
