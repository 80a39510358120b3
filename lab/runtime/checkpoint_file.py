"""A state as one safetensors file: arrays under their dotted paths, and everything else as JSON in its header."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lab.runtime.state import Segment, State
from lab.util.errors import DamagedFileError, InputError
from lab.util.files import require_known_format, write

FORMAT = 1
HEADER_KEY = "lab"  # the only one: safetensors writes several keys in no fixed order

Keys = tuple[str | int, ...]


def write_state(path: Path, state: State, store_segment: Callable[[Segment], None] | None = None) -> None:
    """Write `state` atomically. Equal states, with their keys in the same order, give equal bytes.

    Segments are handed to `store_segment`, and only their names are written here.
    """
    parts = _Parts(store_segment)
    body = json.dumps({"tree": parts.separate(state, ()), "leaves": parts.leaves}, separators=(",", ":"))
    header = f"{FORMAT} {_checksum(body, parts.arrays)} {body}"
    write(path, safetensors.numpy.save(parts.arrays, {HEADER_KEY: header}))


def read_state(path: Path, open_segment: Callable[[str], Segment] | None = None) -> State:
    """Read what `write_state` wrote. Raises DamagedFileError for anything else, and runs nothing that it holds."""
    body, arrays = _read_verified(path)
    content = json.loads(body)
    state: State = content["tree"]
    for kind, name, (*parents, last) in content["leaves"]:
        holder: Any = state
        for key in parents:
            holder = holder[key]
        if kind != "segment":
            holder[last] = arrays[name][()] if kind == "scalar" else arrays[name]
        elif open_segment is None:
            raise InputError(f"{path} is one part of a resumable checkpoint, and cannot be read by itself")
        else:
            holder[last] = open_segment(name)
    return state


class _Parts:
    """Takes the leaves that JSON cannot hold out of a state, noting where each belongs."""

    def __init__(self, store_segment: Callable[[Segment], None] | None) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.leaves: list[tuple[str, str, Keys]] = []
        self._store_segment = store_segment

    def separate(self, value: Any, keys: Keys) -> Any:
        if type(value) in (float, int, bool, str) or value is None:
            return value
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {key: self.separate(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.separate(item, (*keys, index)) for index, item in enumerate(value)]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            self._add_array(value, keys)
            return None
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, Segment) and self._store_segment:
            self._store_segment(value)
            self.leaves.append(("segment", value.name, keys))
            return None
        raise TypeError(
            f"cannot save the {type(value).__name__} at '{_dotted(keys)}': "
            "a state holds only arrays of numbers, JSON values, lists, and dicts with text keys"
        )

    def _add_array(self, value: np.ndarray | np.generic, keys: Keys) -> None:
        name = _dotted(keys)
        while name in self.arrays or name == "__metadata__":  # {"a.b": x} and {"a": {"b": y}} are spelt alike
            name += "'"
        self.arrays[name] = np.asarray(value, dtype=value.dtype.newbyteorder("<"), order="C")
        self.leaves.append(("array" if isinstance(value, np.ndarray) else "scalar", name, keys))


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def _checksum(body: str, arrays: dict[str, np.ndarray]) -> str:
    total = zlib.crc32(body.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _read_verified(path: Path) -> tuple[str, dict[str, np.ndarray]]:
    content = Path(path).read_bytes()
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"][HEADER_KEY]
        number, _, rest = header.partition(" ")
        version = int(number)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{path} is cut off, or is not a checkpoint of this lab ({error})") from None
    require_known_format(version, FORMAT, path)
    checksum, _, body = rest.partition(" ")
    if version != FORMAT or checksum != _checksum(body, arrays):
        raise DamagedFileError(f"{path} is damaged: its contents do not match its checksum")
    return body, arrays
