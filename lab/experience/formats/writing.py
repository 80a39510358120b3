"""What every format's writer is given, and the count that it keeps of what it had to drop."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from gymnasium import Space

from lab.experience.episode import Episode
from lab.experience.formats.source import Convention
from lab.experience.schema import Field, Schema
from lab.experience.uris import Uri
from lab.util.errors import InputError
from lab.util.trees import Tree, leaves

_EXTRAS = {
    "final observation": lambda episode: episode.has_final_observation,
    "outcome": lambda episode: episode.outcome is not None,
    "time stamps": lambda episode: episode.timestamps is not None,
    "infos": lambda episode: bool(episode.infos),
    "seed": lambda episode: episode.seed is not None,
}


@dataclass(frozen=True)
class WriteOptions:
    jpeg: bool = False  # minari, tfagents: keep pictures as JPEG
    gzip: bool = False  # tfagents, tfrecord
    transitions: bool = False  # tfagents: Transition records instead of Trajectory ones
    convention: Convention = "driver"  # tfagents
    metadata: dict[str, Any] = field(default_factory=dict)  # minari: algorithm_name, description, author, ...


class Header(Protocol):
    """What a writer needs to know of a dataset besides its episodes."""

    @property
    def schema(self) -> Schema: ...
    @property
    def observation_space(self) -> Space: ...
    @property
    def action_space(self) -> Space: ...


@dataclass
class WriteJob:
    """One conversion."""

    dataset: Header
    source_metadata: dict[str, object]
    destination: Uri  # where what is being written will lie
    options: WriteOptions
    losses: Counter[str] = field(default_factory=Counter)  # what was lost, and in how many episodes

    def lose(self, what: str) -> None:
        """Count a loss; a writer calls this at most once for each kind and episode."""
        self.losses[what] += 1

    def drop(self, episode: Episode, *extras: str) -> None:
        """Count whichever of these the episode has, since the format has no place for them."""
        for extra in extras:
            if _EXTRAS[extra](episode):
                self.lose(f"{extra}: dropped")

    def rewards(self, episode: Episode) -> np.ndarray:
        if episode.rewards is None:
            self.lose("rewards: unknown, written as 0")
            return np.zeros(len(episode), np.float32)
        return episode.rewards

    def as_float32(self, path: str, column: np.ndarray) -> np.ndarray:
        if column.dtype == np.float32:
            return column
        refuse_text(path, Field.of(column))
        with np.errstate(over="ignore"):
            narrow = column.astype(np.float32)
        if not np.array_equal(narrow, column, equal_nan=True):
            self.lose(f"{path}: rounded to float32")
        elif path != "reward":
            self.lose(f"{path}: {column.dtype} became float32")
        return narrow

    def as_vector(self, path: str, tree: Tree) -> np.ndarray:
        """One float32 vector for each step."""
        columns = [self.as_float32(name, leaf) for name, leaf in sorted(leaves(tree, path).items())]
        if not isinstance(tree, np.ndarray) or tree.ndim != 2:
            self.lose(f"{path}: flattened into a vector")
        return np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1)

    def info_columns(self, episode: Episode, fields: dict[str, Field]) -> Iterator[tuple[str, np.ndarray]]:
        """The infos for a format that needs the same fields, with T rows each, in every episode."""
        steps, infos = len(episode), leaves(episode.infos)
        if info_fields(episode) != fields or len(infos) != len(fields):
            self.lose("infos: text, and fields unlike the first episode's, dropped; absent ones written as 0")
        if any(len(column) > steps for column in infos.values()):
            self.lose("infos: the reset's row dropped")
        for path, wanted in fields.items():
            fits = path in infos and Field.of(infos[path]) == wanted
            yield path, infos[path][-steps:] if fits else np.zeros((steps, *wanted.shape), wanted.dtype)


def info_fields(episode: Episode) -> dict[str, Field]:
    """The infos that are numbers for each step."""
    return {path: Field.of(column) for path, column in leaves(episode.infos).items() if column.dtype.kind in "biuf"}


def refuse_text(path: str, field: Field) -> None:
    if field.dtype == "str":
        raise InputError(f"{path} holds text, which only the minari format can keep")
