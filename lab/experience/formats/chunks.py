"""The recorder's chunks: NumPy archives of whole episodes, each written once and complete in itself."""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from lab.experience.episode import Episode, Outcome
from lab.experience.formats.source import IndexedSource, check_version
from lab.experience.schema import Field, Schema
from lab.experience.spaces import space_fields, space_from_json, space_to_json
from lab.util.errors import DamagedFileError
from lab.util.trees import concatenate, fill, leaves, map_tree, take

VERSION = 1
HEADER = "lab_episodes"
NAME = re.compile(r"recording(?P<serial>[0-9]+)-(?P<label>.*)-(?P<first>[0-9]+)\.npz")
_OUTCOMES: tuple[Outcome | None, ...] = (None, "success", "failure")


def is_chunk(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04") and head.startswith(HEADER.encode(), 30)


def pack(episodes: Sequence[Episode]) -> dict[str, np.ndarray]:
    """Lay recorded episodes end to end. Each has rewards, a final observation and a known ending."""
    if not episodes:
        return {}
    steps = concatenate([(episode.observations, episode.actions, episode.infos) for episode in episodes])
    columns = {"observations": steps[0], "actions": steps[1]}
    return {
        **leaves(columns),
        **{f"infos/{key}": column for key, column in steps[2].items()},
        "rewards": concatenate([episode.rewards for episode in episodes]),
        "lengths": np.array([len(episode) for episode in episodes]),
        "terminated": np.array([episode.terminated for episode in episodes]),
        "truncated": np.array([episode.truncated for episode in episodes]),
        "outcomes": np.array([_OUTCOMES.index(episode.outcome) for episode in episodes], dtype=np.int8),
    }


def unpack(arrays: dict[str, np.ndarray], schema: Schema) -> list[Episode]:
    if not arrays:
        return []
    observations, actions = fill(schema.observation, arrays, "observations"), fill(schema.action, arrays, "actions")
    infos = {name.removeprefix("infos/"): column for name, column in arrays.items() if name.startswith("infos/")}
    episodes, start = [], 0
    for index, length in enumerate(arrays["lengths"].tolist()):
        steps = slice(start, start + length)
        episodes.append(
            Episode(
                take(observations, slice(start + index, start + index + length + 1)),
                take(actions, steps),
                arrays["rewards"][steps],
                bool(arrays["terminated"][index]),
                bool(arrays["truncated"][index]),
                _OUTCOMES[arrays["outcomes"][index]],
                infos=take(infos, steps),
            )
        )
        start += length
    return episodes


def encode_chunk(episodes: Sequence[Episode], observation_space: Space, action_space: Space, compress: bool) -> bytes:
    header = {
        "version": VERSION,
        "observation_space": space_to_json(observation_space, compact=True),
        "action_space": space_to_json(action_space, compact=True),
    }
    arrays = {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **pack(episodes)}
    content = io.BytesIO()
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(content, "w", method, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()


class ChunkSource(IndexedSource):
    format = "recording"

    def open(self) -> None:
        arrays = self._read_arrays([HEADER, "lengths"])
        header = json.loads(arrays[HEADER].tobytes())
        check_version(header["version"], VERSION)
        self.observation_space = space_from_json(header["observation_space"])
        self.action_space = space_from_json(header["action_space"])
        self.schema = Schema(space_fields(self.observation_space), space_fields(self.action_space))
        self.lengths: list[int] = arrays["lengths"].tolist()
        self.count = len(self.lengths)

    def select(self, indices: Iterable[int]) -> Iterator[Episode]:
        assert self.schema
        arrays = self._read_arrays()
        for name, fields in (("observations", self.schema.observation), ("actions", self.schema.action)):
            if map_tree(Field.of, fill(fields, arrays, name)) != fields:
                raise DamagedFileError(f"its {name} do not fit its spaces")
        episodes = unpack(arrays, self.schema)
        if len(episodes) != self.count:
            raise DamagedFileError("a recorder has changed it since it was opened; load the dataset again")
        return (episodes[index] for index in indices)

    def _read_arrays(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        with self.uri.open() as file, zipfile.ZipFile(file) as archive:
            self.options.check_episode_size(sum(member.file_size for member in archive.infolist()))
            names = names or [name.removesuffix(".npy") for name in archive.namelist()]
            return {name: _read_member(archive, name) for name in names}


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is only compared at the member's end
            raise DamagedFileError(f"{name} is longer than its header says")
    return array
