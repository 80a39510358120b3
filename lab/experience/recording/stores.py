"""Where a recorder keeps its episodes: in RAM, or as chunks in a folder.

Under `max_size`, both keep the newest whole episodes that fit, and always the very newest. What is kept therefore
depends on the episodes alone, not on when they were flushed.
"""

import bisect
import itertools
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from gymnasium import Space

from lab.experience.dataset import Dataset, load, open_source
from lab.experience.episode import Episode
from lab.experience.formats import chunks
from lab.experience.formats.source import ReadOptions
from lab.experience.schema import Schema
from lab.experience.spaces import space_fields
from lab.experience.uris import Uri, reaching
from lab.runtime.state import State
from lab.util.errors import LabError

MAX_CHUNK_BYTES = 2**28  # many environments can end long episodes at once, and a chunk is read whole
_OWN_CHUNKS = ReadOptions(max_episode_bytes=2**62)


def to_state(column: np.ndarray) -> np.ndarray | list[str]:
    """A state's arrays hold only numbers, so text becomes a list. `np.asarray` is the inverse."""
    return column.tolist() if column.dtype.kind == "U" else column


class MemoryStore:
    def __init__(self, observation_space: Space, action_space: Space, max_size: int | None) -> None:
        self._spaces = (observation_space, action_space)
        self._max_size = max_size
        self._episodes: deque[Episode] = deque()
        self._unfinished: Sequence[Episode] = ()
        self._steps = 0

    def add(self, episodes: Sequence[Episode], first: int, unfinished: bool = False) -> None:
        if unfinished:
            self._unfinished = episodes
        else:
            self._episodes.extend(episodes)
        self._steps += sum(map(len, episodes))
        while self._max_size and self._steps > self._max_size and len(self._episodes) > (not unfinished):
            self._steps -= len(self._episodes.popleft())

    def dataset(self) -> Dataset:
        return Dataset.from_episodes([*self._episodes, *self._unfinished], *self._spaces)

    def state_dict(self) -> State:
        return {"arrays": [[name, to_state(column)] for name, column in chunks.pack(list(self._episodes)).items()]}

    def rewind(self, state: State, written: int) -> None:
        arrays = {name: np.asarray(column) for name, column in state["arrays"]}
        self._episodes = deque(chunks.unpack(arrays, Schema(*map(space_fields, self._spaces))))
        self._unfinished = ()
        self._steps = sum(map(len, self._episodes))


class ChunkFolder:
    """Chunks are named recording<serial>-<label>-<first episode>.npz. No other file is counted or touched.

    A recording takes the next serial number, unless one with its label is there: then it replaces that one.
    """

    def __init__(
        self, folder: Uri, observation_space: Space, action_space: Space, max_size: int | None, label: str
    ) -> None:
        self._folder = folder
        self._spaces = (observation_space, action_space)
        self._schema = Schema(*map(space_fields, self._spaces))
        self._compress = any(field.is_picture for field in self._schema.fields.values())
        self._max_size = max_size
        self._label = label
        self._serial: int | None = None
        self._lengths: dict[Uri, list[int]] = {}  # of the episodes in each chunk, oldest first; only under max_size
        if earlier := next(filter(None, map(self._open, self._chunks())), None):
            assert earlier.schema
            earlier.schema.check_same(earlier.name, self._schema, "this recording")

    def add(self, episodes: Sequence[Episode], first: int, unfinished: bool = False) -> None:
        """Write episodes `first`, `first` + 1, ... of the recording."""
        if self._serial is None:
            self._take_over(first)
        lengths = [len(episode) for episode in episodes]
        longest = max(lengths) * sum(field.nbytes for field in self._schema.fields.values())
        count = max(1, MAX_CHUNK_BYTES // max(longest, 1))
        for start in range(0, len(episodes), count):
            chunk = self._folder / f"recording{self._serial}-{self._label}-{first + start:09d}.npz"
            self._write(chunk, episodes[start : start + count])
            if self._max_size:
                self._lengths[chunk] = lengths[start : start + count]
        if self._max_size:
            self._trim(self._max_size, spared=len(episodes) if unfinished else 1)

    def dataset(self) -> Dataset:
        return load(str(self._folder)) if self._chunks() else Dataset([])

    def state_dict(self) -> State:
        return {"label": self._label}

    def rewind(self, state: State, written: int) -> None:
        self._label = state["label"]
        self._take_over(written)

    def _take_over(self, written: int) -> None:
        """Remove what this recording wrote after its first `written` episodes: it is about to be written again."""
        names = {chunk: chunks.NAME.fullmatch(chunk.name) for chunk in self._chunks()}
        self._serial = 1 + max((int(name["serial"]) for name in names.values() if name), default=0)
        for chunk, name in reversed(names.items()):
            if name and name["label"] == self._label:
                self._serial = int(name["serial"])
                if int(name["first"]) >= written:
                    chunk.remove()
        if self._max_size:
            self._lengths = {source.uri: source.lengths for source in map(self._open, self._chunks()) if source}

    def _trim(self, max_size: int, spared: int) -> None:
        lengths = list(itertools.chain.from_iterable(self._lengths.values()))
        fitting = bisect.bisect_right(list(itertools.accumulate(reversed(lengths))), max_size)
        surplus = len(lengths) - max(fitting, spared)
        while surplus > 0:
            chunk, held = next(iter(self._lengths.items()))
            if surplus < len(held) and (source := self._open(chunk)):
                self._write(chunk, list(source.select(range(surplus, len(held)))), source)
                self._lengths[chunk] = held[surplus:]
            else:
                chunk.remove()
                del self._lengths[chunk]
            surplus -= len(held)

    def _write(self, chunk: Uri, episodes: Sequence[Episode], old: chunks.ChunkSource | None = None) -> None:
        observation_space, action_space = (old.observation_space, old.action_space) if old else self._spaces
        assert observation_space is not None and action_space is not None
        try:
            chunk.write(chunks.encode_chunk(episodes, observation_space, action_space, self._compress))
        except OSError as error:
            raise LabError(f"the recording cannot be written to {self._folder}: {error.strerror or error}") from error

    def _chunks(self) -> list[Uri]:
        with reaching(self._folder):
            if self._folder.origin:
                files = [file for file in self._folder.files() if file.parent == self._folder]
            else:
                files = [self._folder / path.name for path in Path(self._folder.path).glob("recording*.npz")]
        named = [(name, file) for file in files if (name := chunks.NAME.fullmatch(file.name))]
        named.sort(key=lambda pair: (int(pair[0]["serial"]), pair[0]["label"], int(pair[0]["first"])))
        return [file for _, file in named]

    @staticmethod
    def _open(chunk: Uri) -> chunks.ChunkSource | None:
        source = chunks.ChunkSource(chunk, _OWN_CHUNKS)
        return None if open_source(source) else source
