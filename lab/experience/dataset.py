"""A dataset: sources that agree on a schema, read as one sequence of episodes."""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from lab.experience.episode import Episode
from lab.experience.formats.discovery import find_sources
from lab.experience.formats.source import Fault, IndexedSource, ReadOptions, Source, parsing
from lab.experience.legend import Legend, check_codes_agree
from lab.experience.schema import Field, Schema
from lab.experience.spaces import infer_action_space, space_fields, widest_space, with_flat_choices
from lab.experience.uris import REMOTE_THREADS, Location, Uri
from lab.util.errors import DamagedFileError, InputError, naming
from lab.util.trees import leaves

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger(__name__)


def load(
    location: "Location | Sequence[Location] | DataFrame",
    *,
    name_filter: str | None = None,
    salvage: bool = False,
    warn: bool = True,
    **options: Any,
) -> "Dataset":
    """Open the episodes in a file, folder, glob or URL, a list of them, or a dataframe. The format is detected.

    `name_filter` keeps the files and runs whose path holds that text or matches that glob. With `salvage`, damaged
    episodes are skipped and counted instead of raising an error. Unless `warn`, those and the dataset's notes are
    logged at the level INFO. The other options are those of `ReadOptions`.
    """
    reading = ReadOptions(**options)
    dataset = Dataset(find_sources(location, reading, name_filter), salvage, warn)
    if (reading.columns or reading.decimal) and "table" not in dataset.format:
        raise InputError(f"columns and a decimal mark are for tables, and this data's format is {dataset.format}")
    if reading.categories and not dataset.legend.observation:
        raise InputError(f"categories are for tables, and this data's format is {dataset.format}")
    return dataset


class Dataset:
    """Iterating streams the episodes from their files. `len` and indexing read a TFRecord through, having no index."""

    def __init__(self, sources: Sequence[Source], salvage: bool = False, warn: bool = True) -> None:
        self.salvage = salvage
        self._log_level = logging.WARNING if warn else logging.INFO
        self._faults: dict[Fault, None] = {}
        self._notes: dict[str, None] = {}
        if any(source.uri.origin for source in sources):
            with ThreadPoolExecutor(REMOTE_THREADS) as pool:
                faults = list(pool.map(open_source, sources))
        else:
            faults = [open_source(source) for source in sources]
        for fault in filter(None, faults):
            self.meet(fault)
        self.sources = [source for source, fault in zip(sources, faults, strict=True) if not fault and source.schema]
        for source in self.sources:
            assert source.schema
            self.schema.check_same(self.sources[0].name, source.schema, source.name)
            self._announce(source)
        check_codes_agree({source.name: Legend.from_metadata(source.metadata) for source in self.sources})

    @classmethod
    def from_episodes(
        cls, episodes: Iterable[Episode], observation_space: Space | None = None, action_space: Space | None = None
    ) -> Self:
        return cls([_InMemory(list(episodes), observation_space, action_space)])

    def __iter__(self) -> Iterator[Episode]:
        for source in self.sources:
            yield from self.read_source(source)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Episode:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no episode {index} in a dataset of {len(self)}")
        index %= len(self)
        position = int(np.searchsorted(self._starts, index, side="right")) - 1
        source, index = self.sources[position], index - int(self._starts[position])
        if self.is_indexed(source):
            return next(self.read_source(source, [index]))
        return next(itertools.islice(self.read_source(source), index, None))

    @property
    def schema(self) -> Schema:
        if not (self.sources and self.sources[0].schema):
            raise self.emptiness()
        return self.sources[0].schema

    @property
    def format(self) -> str:
        return "+".join(dict.fromkeys(source.format for source in self.sources))

    @property
    def legend(self) -> Legend:
        """A table's columns, and the codes of its categories."""
        return Legend.from_metadata(self.sources[0].metadata if self.sources else {})

    @property
    def notes(self) -> list[str]:
        """Where the files read so far were ambiguous, what was assumed, and the option that settles it."""
        return list(self._notes)

    @property
    def faults(self) -> list[Fault]:
        """The damage that salvaging has skipped so far."""
        return list(self._faults)

    @cached_property
    def observation_space(self) -> Space:
        """As stored; else as wide as the dtypes allow."""
        for source in self.sources:
            if source.observation_space is not None:
                return source.observation_space
        return widest_space(self.schema.observation)

    @cached_property
    def action_space(self) -> Space:
        """As stored; else inferred from the actions, which reads the dataset."""
        for source in self.sources:
            if source.action_space is not None:
                return source.action_space
        return infer_action_space(self.schema.action, (episode.actions for episode in self))

    @property
    def stores_action_space(self) -> bool:
        return any(source.action_space is not None for source in self.sources)

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the observations, actions, rewards and endings in order, wherever and however they are kept."""
        digest = hashlib.sha256()
        for episode in self:
            columns = leaves({"observations": episode.observations, "actions": episode.actions})
            if episode.rewards is not None:
                columns["rewards"] = episode.rewards.astype(np.float64)
            for path, column in sorted(columns.items()):
                digest.update(f"{path} {len(column)} {Field.of(column)}".encode())
                text = column.dtype.kind in "OSU"
                digest.update(ascii(column.tolist()).encode() if text else column.tobytes())
            digest.update(f"{episode.terminated} {episode.truncated}".encode())
        return digest.hexdigest()

    def is_indexed(self, source: Source) -> bool:
        """Whether episodes can be picked by number. While salvaging, only reading tells which ones there are."""
        return isinstance(source, IndexedSource) and not self.salvage

    def read_source(self, source: Source, indices: Iterable[int] | None = None) -> Iterator[Episode]:
        """One source's episodes; or, if it is indexed, the chosen ones."""
        if not source.holds_episodes:
            raise InputError(f"{source.name} holds records that are not time steps; read it with loaders.records")
        for item in read_items(source, indices):
            self._announce(source)
            if isinstance(item, Fault):
                self.meet(item)
            else:
                yield item

    def emptiness(self) -> DamagedFileError | InputError:
        """The error for work that needs an episode and found none."""
        if self._faults:
            return DamagedFileError(f"no sound episode is left: {self.faults[0]}")
        return InputError("the dataset holds no episodes")

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(self._count, self.sources)])

    def _count(self, source: Source) -> int:
        if isinstance(source, IndexedSource) and self.is_indexed(source):
            return source.count
        return sum(1 for _ in self.read_source(source))

    def meet(self, fault: Fault) -> None:
        """Raise an error for a fault or, while salvaging, count it."""
        if not self.salvage:
            raise DamagedFileError(f"{fault} (--salvage, or salvage=True, keeps the sound episodes)")
        if fault not in self._faults:
            self._faults[fault] = None
            logger.log(self._log_level, "Skipped %s", fault)

    def _announce(self, source: Source) -> None:
        for note in source.notes:
            if note not in self._notes:
                self._notes[note] = None
                logger.log(self._log_level, "%s: %s", source.name, note)


def open_source(source: Source) -> Fault | None:
    try:
        with naming(source.name), parsing():
            source.open()
    except DamagedFileError as error:
        return Fault(source.name, None, str(error))
    return None


def read_items(source: Source, indices: Iterable[int] | None = None) -> Iterator[Episode | Fault]:
    """Read an open source. Damage that it cannot step over is its last item."""
    try:
        with naming(source.name), parsing():
            yield from (
                source.select(indices) if isinstance(source, IndexedSource) and indices is not None else source.read()
            )
    except DamagedFileError as error:
        yield Fault(source.name, None, str(error))


class _InMemory(IndexedSource):
    format = "memory"

    def __init__(self, episodes: list[Episode], observation_space: Space | None, action_space: Space | None) -> None:
        super().__init__(Uri("memory"), ReadOptions())
        self.files = []
        self._episodes = episodes = [with_flat_choices(episode, action_space) for episode in episodes]
        self.observation_space, self.action_space = observation_space, action_space
        self.count = len(episodes)
        for index, episode in enumerate(episodes):
            self.schema = self.schema or Schema.of(episode)
            self.schema.check_same("episode 0", Schema.of(episode), f"episode {index}")
        if self.schema:
            observation = self.schema.observation if observation_space is None else space_fields(observation_space)
            action = self.schema.action if action_space is None else space_fields(action_space)
            self.schema.check_same("the episodes", Schema(observation, action, self.schema.has_rewards), "the spaces")

    def open(self) -> None:
        """There is no header to read."""

    def select(self, indices: Iterable[int]) -> Iterator[Episode]:
        return (self._episodes[index] for index in indices)
