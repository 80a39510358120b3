"""Tables as a source of episodes. They are read whole, and together, so that all agree on types and categories."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pandas as pd
from gymnasium import Space, spaces

from lab.experience.episode import Episode
from lab.experience.formats.source import AmbiguousError, IndexedSource, ReadOptions, not_damage, parsing
from lab.experience.formats.table.cells import MAX_CATEGORIES, Column
from lab.experience.formats.table.columns import folded
from lab.experience.formats.table.episodes import Episodes, find_episodes
from lab.experience.formats.table.reading import Table, read_table
from lab.experience.legend import Legend
from lab.experience.schema import Field, Schema
from lab.experience.spaces import box, combine_spaces, infer_action_space
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError, LabError, naming
from lab.util.trees import Tree, map_tree, take

FEW_CHOICES = 32


class TableSource(IndexedSource):
    format = "table"

    def __init__(self, origins: Sequence[Uri] | Sequence[pd.DataFrame], options: ReadOptions) -> None:
        files = [origin for origin in origins if isinstance(origin, Uri)]
        super().__init__(files[0] if files else Uri("the dataframe"), options)
        self.files, self._origins = files, origins
        self._given = {folded(name): [*map(str, labels)] for name, labels in options.categories.items()}
        self._categories: dict[str, list[str]] = {}

    @property
    def name(self) -> str:
        return f"{self.uri} and {len(self.files) - 1} more" if self.files[1:] else str(self.uri)

    def open(self) -> None:
        parts = [self._read(index) for index in range(len(self._origins))]
        self._check_alike([part.observed for part in parts])
        observed, acted = [part.observed for part in parts], [part.acted for part in parts]
        observations, actions = self._values("observation", observed), self._values("action", acted)
        self._observations = self._joined(observations, np.float32)
        self._actions = self._joined(actions, np.int64 if self._are_choices(actions) else np.float32)
        self._rewards = self._numbers("reward", 0, acted).astype(np.float64) if "reward" in acted[0] else None
        lengths, has_final, terminated, truncated = map(np.concatenate, list(zip(*parts, strict=True))[2:])
        if "next_observation" in acted[0]:
            self._add_final_observations(acted, lengths, has_final)
            has_final = np.ones_like(has_final)
        self._steps, self._rows = np.append(0, lengths.cumsum()), np.append(0, (lengths + has_final).cumsum())
        self._endings, self.count = np.stack([terminated, truncated], 1), len(lengths)
        for name in self._given.keys() - map(folded, self._categories):
            raise AmbiguousError(f"categories: {name!r} is not a column of the observation or the action")
        self._describe(observations, actions)

    def select(self, indices: Iterable[int]) -> Iterator[Episode]:
        for index in indices:
            steps, rows = (slice(*starts[index : index + 2].tolist()) for starts in (self._steps, self._rows))
            rewards = None if self._rewards is None else self._rewards[steps]
            yield Episode(
                take(self._observations, rows), take(self._actions, steps), rewards, *self._endings[index].tolist()
            )

    def _in(self, index: int, kind: type[LabError] = AmbiguousError) -> AbstractContextManager[None]:
        """Where there are several files, an error names its own."""
        return naming(self.files[index], kind) if self.files[1:] else nullcontext()

    def _read(self, index: int) -> Episodes:
        with self._in(index), self._in(index, DamagedFileError), parsing(), not_damage():
            return find_episodes(*read_table(self._origins[index], self.options), self.note)

    def _check_alike(self, tables: list[Table]) -> None:
        names = [{role: [folded(column.name) for column in table[role]] for role in table} for table in tables]
        for file, own in zip(self.files, names, strict=False):
            for role in ("observation", "action", "reward", "next_observation"):
                if own.get(role) != names[0].get(role):
                    raise AmbiguousError(
                        f"the {role} is {own.get(role)} in {file}, and {names[0].get(role)} in the first"
                    )
        ids = [set(table["episode"][0].cells) for table in tables if tables[1:] and "episode" in table]
        if sum(map(len, ids)) > len(set().union(*ids)):
            self.note("some ids of episodes are in several files; each file's rows are taken as episodes of their own")

    def _values(self, role: str, tables: list[Table]) -> dict[str, np.ndarray]:
        """Each of the role's columns as numbers, by its name."""
        values = {}
        for position, first in enumerate(tables[0][role]):
            if labels := self._labels([table[role][position] for table in tables]):
                self._categories[first.name] = labels
            values[first.name] = self._numbers(role, position, tables, labels)
        return values

    def _numbers(self, role: str, position: int, tables: list[Table], labels: list[str] | None = None) -> np.ndarray:
        pieces = []
        for index, table in enumerate(tables):
            with self._in(index):
                column = table[role][position]
                pieces.append(column.codes(labels) if labels else column.numbers())
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    def _labels(self, columns: list[Column]) -> list[str] | None:
        name = columns[0].name
        if folded(name) in self._given or not all(column.holds_labels for column in columns):
            return self._given.get(folded(name))
        labels = sorted(set().union(*(column.labels() for column in columns)))
        if len(labels) > MAX_CATEGORIES:
            raise AmbiguousError(f"column {name!r} holds {len(labels):,} different texts: too many to be categories")
        codes = ", ".join(f"{label} = {code}" for code, label in enumerate(labels))
        self.note(
            f"the categories of {name!r} are numbered {codes}; dataset.categories, or --categories, sets another order"
        )
        return labels

    def _are_choices(self, actions: dict[str, np.ndarray]) -> bool:
        """A spreadsheet writes 1.0 as 1, so the values decide: whole numbers that are few, or that fill their range."""
        for name, column in actions.items():
            if name not in self._categories:
                if column.dtype.kind == "f" and (column != column.round()).any():
                    return False
                span = max(int(column.max()), 0) - min(int(column.min()), 0) + 1
                if span > FEW_CHOICES and span > 2 * len(pd.unique(column.ravel())):
                    self.note(f"{name!r} is taken as an amount; if it holds choices, list them in dataset.categories")
                    return False
        return True

    def _joined(self, values: dict[str, np.ndarray], dtype: type) -> Tree:
        """One array; or, where there are categories among numbers, a dict by the columns' names."""
        first = next(iter(values.values()))
        if dtype is np.float32 and values.keys() & self._categories:
            return {
                name: column if name in self._categories else _side_by_side([column], dtype)
                for name, column in values.items()
            }
        if len(values) == 1 and (first.ndim > 2 or (first.ndim == 1 and dtype is np.int64)):
            return first if first.ndim > 2 and first.dtype == np.uint8 else first.astype(dtype)
        return _side_by_side(list(values.values()), dtype)

    def _add_final_observations(self, acted: list[Table], lengths: np.ndarray, has_final: np.ndarray) -> None:
        values = {
            column.name: self._numbers("next_observation", position, acted, self._categories.get(column.name))
            for position, column in enumerate(acted[0]["observation"])
        }
        last = take(self._joined(values, np.float32), lengths.cumsum()[~has_final] - 1)
        ends = (lengths + has_final).cumsum()[~has_final]
        self._observations = map_tree(lambda rows, new: np.insert(rows, ends, new, 0), self._observations, last)

    def _describe(self, observations: dict[str, np.ndarray], actions: dict[str, np.ndarray]) -> None:
        fields = [map_tree(Field.of, tree) for tree in (self._observations, self._actions)]
        self.schema = Schema(fields[0], fields[1], self._rewards is not None)
        counts = {name: len(labels) for name, labels in self._categories.items()}
        if observations.keys() & counts:
            parts = {
                name: spaces.Discrete(counts[name]) if name in counts else box(fields[0][name]) for name in observations
            }
            self.observation_space = combine_spaces(parts)
        if actions.keys() & counts:
            self.action_space = self._with_every_category(fields[1], [counts.get(name) for name in actions])
        widths = [{name: column[0].size for name, column in each.items()} for each in (observations, actions)]
        unordered = [name for name in self._categories if folded(name) not in self._given]
        self.metadata = Legend(widths[0], widths[1], self._categories, unordered).as_metadata()

    def _with_every_category(self, fields: Tree, counts: list[int | None]) -> Space:
        """A category is a choice even if the table never takes it."""
        space = infer_action_space(fields, [self._actions])
        if isinstance(space, spaces.Dict):
            parts = zip(space.items(), counts, strict=True)
            return combine_spaces({name: spaces.Discrete(count) if count else part for (name, part), count in parts})
        if isinstance(space, spaces.MultiDiscrete) and len(counts) == len(space.nvec):
            return spaces.MultiDiscrete(
                [count or seen for count, seen in zip(counts, space.nvec, strict=True)], start=space.start
            )
        return spaces.Discrete(counts[0]) if counts[0] and len(counts) == 1 else space


def _side_by_side(columns: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate(
        [column.reshape(len(column), -1) for column in columns], axis=1, dtype=dtype, casting="unsafe"
    )
