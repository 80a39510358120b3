"""Using HDF5 files with bounded memory, and without letting one lead to any other file."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lab.experience.formats.source import ReadOptions
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError
from lab.util.trees import MAX_DEPTH, Tree, leaves, map_tree

CACHE_BYTES = 2**20
MAX_MEMBERS = 10_000  # of one tree of groups; links can make a small file's tree endless
MAX_CHUNK_BYTES = 2**30
FLAG_ROWS = 2**16
MAX_EPISODES = 2**22  # of one flat file; their ends are held in memory, and flags compress a thousandfold


@contextlib.contextmanager
def open_hdf5(uri: Uri) -> Iterator[h5py.File]:
    opening = uri.open() if uri.origin else contextlib.nullcontext(uri.path)
    with opening as target, h5py.File(target, "r", rdcc_nbytes=2 * CACHE_BYTES) as file:
        yield _with_small_cache(file)


def create_hdf5(path: Path) -> h5py.File:
    path.parent.mkdir(parents=True, exist_ok=True)
    return _with_small_cache(h5py.File(path, "w", rdcc_nbytes=CACHE_BYTES // 4))


def _with_small_cache(file: h5py.File) -> h5py.File:
    """The cache of group headers would otherwise grow with the number of episodes."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = CACHE_BYTES // 4
    file.id.set_mdc_config(config)
    return file


def member(group: h5py.Group, path: str) -> Any:
    """A group or dataset that lies wholly in this file."""
    node = group
    for name in path.split("/"):
        if not isinstance(node, h5py.Group) or not node.id.links.exists(name.encode()):
            raise DamagedFileError(f"{group.name.rstrip('/')}/{path} is missing")
        if node.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
            raise DamagedFileError(f"{node.name.rstrip('/')}/{name} is a link, and links are not followed")
        node = node[name]
    if isinstance(node, h5py.Dataset):
        if node.is_virtual or node.external:
            raise DamagedFileError(f"{node.name} keeps its data in other files, which are not followed")
        if node.chunks and math.prod(node.chunks) * node.dtype.itemsize > MAX_CHUNK_BYTES:
            raise DamagedFileError(f"{node.name} has chunks of more than {MAX_CHUNK_BYTES} bytes")
    return node


def member_tree(group: h5py.Group, path: str) -> Tree:
    """The datasets at a path, nested as their groups are. Members named _index_0, _index_1, ... make a tuple."""
    budget = iter(range(MAX_MEMBERS))

    def walk(node: Any, depth: int) -> Tree:
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise DamagedFileError(f"{path} nests too deep or has too many members")
        if not isinstance(node, h5py.Group):
            return node
        parts = {name: walk(member(node, name), depth + 1) for name in node}
        names = [f"_index_{index}" for index in range(len(parts))]
        return tuple(parts[name] for name in names) if parts and set(parts) == set(names) else parts

    return walk(member(group, path), 0)


def as_groups(tree: Tree) -> Tree:
    """The inverse of `member_tree`'s naming."""
    if isinstance(tree, tuple):
        tree = {f"_index_{index}": part for index, part in enumerate(tree)}
    return {key: as_groups(part) for key, part in tree.items()} if isinstance(tree, dict) else tree


def per_step(tree: Tree, rows: Iterable[int]) -> dict[str, Any]:
    """The datasets that have one of these numbers of rows."""
    kept = {}
    for name, node in as_groups(tree).items():
        if isinstance(node, dict):
            if inner := per_step(node, rows):
                kept[name] = inner
        elif node.shape and node.shape[0] in rows:
            kept[name] = node
    return kept


def read_rows(datasets: Tree, options: ReadOptions, start: int = 0, stop: int | None = None) -> Tree:
    """Read rows of a tree of datasets, unless their declared size is absurd."""
    present = [dataset for dataset in leaves(datasets).values() if dataset is not None]
    rows = [len(dataset) if stop is None else stop - start for dataset in present]
    row_bytes = [math.prod(dataset.shape[1:]) * dataset.dtype.itemsize for dataset in present]
    options.check_episode_size(sum(count * size for count, size in zip(rows, row_bytes, strict=True)))

    def read(dataset: h5py.Dataset | None) -> np.ndarray | None:
        if dataset is None:
            return None
        if h5py.check_string_dtype(dataset.dtype):
            texts = dataset.asstr("utf-8", "replace")[start:stop]
            options.check_episode_size(4 * texts.size * max(map(len, texts.flat), default=0))  # all get the longest's
            return texts.astype(str)
        column = dataset[start:stop]
        return column if column.dtype.isnative else column.astype(column.dtype.newbyteorder("="))

    return map_tree(read, datasets)


def check_rows(datasets: Tree, rows: int) -> None:
    for dataset in leaves(datasets).values():
        if dataset is not None and dataset.shape[:1] != (rows,):
            raise DamagedFileError(f"{dataset.name} has the shape {dataset.shape}, but there are {rows} steps")


def find_ends(flags: list[h5py.Dataset], rows: int, options: ReadOptions) -> list[int]:
    """One past each row on which a flag is positive, and the end of the data."""
    ends = [0]
    for dataset in flags:
        if dataset.size != rows or (rows > FLAG_ROWS and dataset.id.get_storage_size() * 2000 < rows):
            raise DamagedFileError(f"{dataset.name} does not store one flag for each of {rows} steps")
    for start in range(0, rows if flags else 0, FLAG_ROWS):
        raised = np.any([dataset[start : start + FLAG_ROWS].reshape(-1) > 0 for dataset in flags], axis=0)
        ends += (start + 1 + np.flatnonzero(raised)).tolist()
        if len(ends) > MAX_EPISODES:
            raise DamagedFileError(f"its flags mark more than {MAX_EPISODES} episodes")
        options.check_episode_size(min(start + FLAG_ROWS, rows) - ends[-1])
    return ends[1:] if ends[-1] == rows else [*ends[1:], rows]


class GrowingColumns:
    """Datasets that grow together, written a megabyte at a time."""

    def __init__(self, group: h5py.Group) -> None:
        self._group = group
        self._waiting: list[dict[str, np.ndarray]] = []
        self._bytes = 0

    def append(self, columns: dict[str, np.ndarray]) -> None:
        self._waiting.append(columns)
        self._bytes += sum(column.nbytes + 200 for column in columns.values())
        if self._bytes > CACHE_BYTES:
            self.flush()

    def flush(self) -> None:
        for path in self._waiting[0] if self._waiting else ():
            block = np.concatenate([columns[path] for columns in self._waiting])
            if path not in self._group:
                shape, rows = block.shape[1:], max(1, 2**15 // max(1, block[0].nbytes))
                self._group.create_dataset(
                    path, (0, *shape), block.dtype, maxshape=(None, *shape), chunks=(rows, *shape), fletcher32=True
                )
            dataset = self._group[path]
            dataset.resize(len(dataset) + len(block), axis=0)
            dataset[-len(block) :] = block
        self._waiting, self._bytes = [], 0
