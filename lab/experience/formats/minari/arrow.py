"""Minari's Arrow and Parquet layouts: a table for each episode, with a row for each observation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lab.experience.episode import Episode
from lab.experience.formats.minari.storage import METADATA_FILE, MinariStorage, read_metadata
from lab.experience.formats.source import AmbiguousError, Fault, not_damage
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError
from lab.util.imports import require_extra
from lab.util.trees import MAX_DEPTH, Tree

PART = re.compile(r"/[0-9]+/part-[0-9]+\.(arrow|parquet)$")


class ArrowSource(MinariStorage):
    """Its URI is that of the dataset's metadata, and its other files are the tables."""

    def open(self) -> None:
        with not_damage():
            require_extra("pyarrow", "arrow")
        self._parts: dict[int, list[Uri]] = defaultdict(list)
        for part in self.files[1:]:
            self._parts[int(part.parent.name)].append(part)
        self.take_metadata(read_metadata(self.uri), len(self._parts))
        if self.schema is None:
            raise AmbiguousError("its metadata has no spaces, and its tables do not say what shape their values have")
        if not max(self._parts) < self.count <= 2 * len(self._parts):  # fewer missing ones are faults of their own
            raise DamagedFileError(f"it holds {len(self._parts)} episodes, but its metadata says {self.count}")

    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        return self._read_each(self._episode, indices)

    def _episode(self, index: int) -> Episode:
        import pyarrow

        assert self.schema
        if not (parts := self._parts.get(index)):
            raise DamagedFileError(f"the table in its folder {index} is missing")
        table = pyarrow.concat_tables(map(self._table, parts))
        table.validate(full=True)  # Arrow trusts a file's offsets
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        # The last row holds the final observation, and padding.
        rewards, *flags = (_array(columns[name][:-1]) for name in ("rewards", "terminations", "truncations"))
        notes = parts[0].parent / METADATA_FILE
        seed = read_metadata(notes).get("seed") if notes.is_file() else None
        return Episode(
            self._values("observations", columns["observations"], self.schema.observation),
            self._values("actions", columns["actions"][:-1], self.schema.action),
            rewards,
            *self.ending(rewards, *flags),
            infos=_infos(columns["infos"]) if "infos" in columns else {},
            seed=seed if isinstance(seed, int) else None,
        )

    def _table(self, part: Uri) -> Any:
        from pyarrow import ipc, parquet

        with part.open() as file:
            if part.name.endswith(".arrow"):
                table = ipc.open_file(file).read_all()
            else:
                reader = parquet.ParquetFile(file)
                groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                self.options.check_episode_size(sum(group.total_byte_size for group in groups))
                table = reader.read(use_threads=False)
        self.options.check_episode_size(table.nbytes)
        return table

    def _values(self, path: str, column: Any, fields: Tree) -> Tree:
        from pyarrow import types

        if isinstance(fields, dict | tuple):
            named = fields.items() if isinstance(fields, dict) else enumerate(fields)
            values = {key: self._values(f"{path}/{key}", column.field(str(key)), part) for key, part in named}
            return values if isinstance(fields, dict) else tuple(values.values())
        if types.is_binary(column.type):
            return self.pictures(column.to_pylist(), fields)
        return self.shaped(path, _array(column), fields)


def _array(column: Any) -> np.ndarray:
    """A copy, as Arrow's own memory is read-only."""
    from pyarrow import types

    if types.is_fixed_size_list(column.type):
        return _array(column.flatten()).reshape(len(column), -1)
    values = column.to_numpy(zero_copy_only=False, writable=True)
    return values.astype(str) if types.is_string(column.type) else values


def _infos(struct: Any, depth: int = 0) -> dict[str, Any]:
    """Those that are numbers or text in every row."""
    from pyarrow import types

    infos: dict[str, Any] = {}
    for field, column in zip(struct.type, struct.flatten(), strict=True):
        if types.is_struct(field.type) and depth < MAX_DEPTH:
            infos[field.name] = _infos(column, depth + 1)
        elif (values := _array(column)).dtype.kind in "biufU":
            shape = (field.metadata or {}).get(b"shape")
            sides = values.shape[1:] if shape is None else map(int, re.findall(rb"[0-9]+", shape))
            infos[field.name] = values.reshape(len(values), *sides)
    return infos
