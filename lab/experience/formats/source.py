"""A source is the smallest thing that can be read on its own: a file, or a run's folder."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gymnasium import Space

from lab.experience.episode import Episode
from lab.experience.schema import Schema
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError, InputError, LabError

Convention = Literal["driver", "converter"]


@dataclass(frozen=True)
class ReadOptions:
    """What the files cannot say themselves, and how far they are trusted."""

    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of one step, by feature, in plain TFRecords
    convention: Convention | None = None  # whether TF-Agents' LAST record is a boundary or a real step
    max_episode_steps: int | None = None  # the time limit of a D4RL file that has no timeouts
    max_record_bytes: int = 2**26
    max_episode_bytes: int = 2**30
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)  # of a table, by their roles
    categories: Mapping[str, Sequence[object]] = field(default_factory=dict)  # by column, in the order of their codes
    decimal: str | None = None  # of a table's numbers, where it cannot be told

    def __post_init__(self) -> None:
        if self.convention not in (None, "driver", "converter"):
            raise InputError(f"the convention is 'driver' or 'converter', not {self.convention!r}")
        for name in ("max_episode_steps", "max_record_bytes", "max_episode_bytes"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be at least 1, not {value}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        for name, labels in self.categories.items():
            if isinstance(labels, str) or not 0 < len({str(label).casefold() for label in labels}) == len(labels):
                raise InputError(f"the categories of {name!r} must be a list of different labels, not {labels!r}")
        for name, shape in self.shapes.items():
            if any(side < 1 for side in shape):
                raise InputError(f"the shape of {name} must be positive, not {tuple(shape)}")

    def check_episode_size(self, size: int) -> None:
        if size > self.max_episode_bytes:
            raise DamagedFileError(
                f"an episode takes over {self.max_episode_bytes} bytes; if that is right, raise --max-episode-bytes"
            )


@dataclass(frozen=True)
class Fault:
    """Damage in a file. `record` counts from 0: a TFRecord's records, or another format's episodes."""

    file: str
    record: int | None
    message: str
    lost_episodes: int = 1

    def __str__(self) -> str:
        return f"{self.file}{'' if self.record is None else f', record {self.record}'}: {self.message}"


class Source(ABC):
    """Making a source reads nothing; `open` reads its header. It keeps no file open between calls."""

    format: str
    holds_episodes = True  # false for a plain stream of records

    def __init__(self, uri: Uri, options: ReadOptions, companions: Iterable[Uri] = ()) -> None:
        self.uri = uri
        self.options = options
        self.files = [uri, *companions]
        self.schema: Schema | None = None  # stays None if the source is empty
        self.observation_space: Space | None = None
        self.action_space: Space | None = None
        self.metadata: dict[str, object] = {}  # Minari's descriptive keys
        self.records: int | None = None  # of a TFRecord, once it has been read to its end
        self.notes: list[str] = []  # where the file was ambiguous, and what was assumed

    @property
    def name(self) -> str:
        return str(self.uri)

    @abstractmethod
    def open(self) -> None:
        """Find the schema and any stored spaces."""

    @abstractmethod
    def read(self) -> Iterator[Episode | Fault]:
        """Yield the episodes in order, and faults in place of the damaged ones."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class IndexedSource(Source):
    """A source that can go straight to any episode."""

    count: int  # of episodes; set by `open`

    @abstractmethod
    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        """Yield one episode or one fault for each index."""

    def read(self) -> Iterator[Episode | Fault]:
        return self.select(range(self.count))

    def _read_each(self, read: Callable[[int], Episode], indices: Iterable[int]) -> Iterator[Episode | Fault]:
        """`select`, for formats in which damage to one episode leaves the others readable."""
        for index in indices:
            try:
                with parsing():
                    episode = read(index)
            except DamagedFileError as error:
                yield Fault(self.name, index, str(error))
            else:
                yield episode


class AmbiguousError(InputError):
    """The file is sound, but cannot be read with the options given."""


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """The libraries that decode files report damage through many kinds of error; make them one."""
    try:
        yield
    except (AmbiguousError, DamagedFileError, ImportError):
        raise
    except Exception as error:
        plain = isinstance(error, LabError | OSError | ValueError)
        raise DamagedFileError(str(error) if plain else f"{type(error).__name__}: {error}") from error


@contextlib.contextmanager
def not_damage() -> Iterator[None]:
    """Keep an `InputError` from being taken for damage, and salvaged."""
    try:
        yield
    except InputError as error:
        raise AmbiguousError(str(error)) from None


def check_version(found: object, supported: int) -> None:
    if not isinstance(found, int) or found > supported:
        raise AmbiguousError(f"its format has version {found}, and this lab reads up to {supported}; upgrade the lab")
