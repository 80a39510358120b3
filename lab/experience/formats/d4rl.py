"""D4RL's flat HDF5: episodes end to end, each closed by a flag."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lab.experience.episode import Episode
from lab.experience.formats import hdf5_files
from lab.experience.formats.hdf5_files import as_groups, member_tree, open_hdf5, per_step, read_rows
from lab.experience.formats.source import Fault, IndexedSource
from lab.experience.formats.writing import WriteJob, info_fields, refuse_text
from lab.experience.schema import Field, Schema
from lab.util.trees import concatenate, count_rows, leaves, map_tree, take

_OPTIONAL = ("rewards", "timeouts", "next_observations")


class D4RLSource(IndexedSource):
    format = "d4rl"

    def open(self) -> None:
        with open_hdf5(self.uri) as file:
            columns = _columns(file)
            observation, action = (map_tree(Field.of, columns[name]) for name in ("observations", "actions"))
            self.schema = Schema(observation, action, has_rewards=columns["rewards"] is not None)
            flags = [columns[name] for name in ("terminals", "timeouts") if columns[name] is not None]
            self._ends = hdf5_files.find_ends(flags, len(columns["terminals"]), self.options)
        self._limit = self.options.max_episode_steps if columns["timeouts"] is None else None
        if self._limit:
            spans = itertools.pairwise([0, *self._ends])
            self._ends = [
                end for start, stop in spans for end in (*range(start + self._limit, stop, self._limit), stop)
            ]
        elif columns["timeouts"] is None:
            self.note("there are no timeouts, so only terminals end episodes; give the limit with --max-episode-steps")
        self.count = len(self._ends)

    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        with open_hdf5(self.uri) as file:
            yield from self._read_each(partial(self._episode, _columns(file)), indices)

    def _episode(self, columns: dict[str, Any], index: int) -> Episode:
        start, stop = self._ends[index - 1] if index else 0, self._ends[index]
        rows = read_rows(columns, self.options, start, stop)
        observations, nexts = rows["observations"], rows["next_observations"]
        if nexts is not None:
            pairs = map_tree(lambda now, then: np.array_equal(now[1:], then[:-1], True), observations, nexts)
            if not all(leaves(pairs).values()):
                self.note("next_observations differ from the observations after them; only each episode's last is used")
            final = map_tree(lambda now, then: then[-1:].astype(now.dtype), observations, nexts)
            observations = concatenate([observations, final])
        terminated = bool(rows["terminals"].flat[-1] > 0)
        truncated = stop - start == self._limit if rows["timeouts"] is None else bool(rows["timeouts"].flat[-1] > 0)
        rewards = None if rows["rewards"] is None else rows["rewards"].reshape(stop - start)
        return Episode(observations, rows["actions"], rewards, terminated, truncated, infos=rows["infos"])


def _columns(file: h5py.File) -> dict[str, Any]:
    columns = {name: member_tree(file, name) for name in ("observations", "actions", "terminals")}
    columns |= {name: member_tree(file, name) if name in file else None for name in _OPTIONAL}
    rows = count_rows(columns["actions"])
    hdf5_files.check_rows(columns, rows)
    infos = member_tree(file, "infos") if "infos" in file else {}
    return columns | {"infos": per_step(infos if isinstance(infos, dict | tuple) else {"infos": infos}, [rows])}


def write(episodes: Iterable[Episode], path: Path, job: WriteJob) -> None:
    for name, field in job.dataset.schema.fields.items():
        refuse_text(name, field)
    with hdf5_files.create_hdf5(path) as file:
        columns = hdf5_files.GrowingColumns(file)
        with_final, infos = None, {}
        for episode, next_episode in itertools.pairwise(itertools.chain(episodes, [None])):
            assert episode
            if with_final is None:
                with_final, infos = episode.has_final_observation, info_fields(episode)
            row = _steps(episode, with_final, job) | _flags(episode, next_episode is None, job)
            row["infos"] = dict(job.info_columns(episode, infos))
            job.drop(episode, "outcome", "time stamps", "seed")
            columns.append(leaves(as_groups(row)))
        columns.flush()


def _steps(episode: Episode, with_final: bool, job: WriteJob) -> dict[str, Any]:
    """The first episode decides whether the file has next_observations."""
    steps, observations = len(episode), episode.observations
    row = {"observations": take(observations, slice(steps)), "actions": episode.actions}
    row["rewards"] = job.as_float32("reward", job.rewards(episode))
    if not with_final:
        job.drop(episode, "final observation")
        return row
    if not episode.has_final_observation:
        job.lose("final observation: unknown, written as the one before it")
    return row | {
        "next_observations": take(observations, np.arange(1, steps + 1).clip(max=count_rows(observations) - 1))
    }


def _flags(episode: Episode, last: bool, job: WriteJob) -> dict[str, Any]:
    timeouts = episode.truncations
    if not (episode.terminated or episode.truncated or (episode.unfinished and last)):
        job.lose("kind of ending: unknown or unfinished, written as a timeout")
        timeouts[-1] = True
    return {"terminals": episode.terminations, "timeouts": timeouts}
