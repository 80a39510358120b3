"""Steps of a pipeline. A block is a tree of arrays whose first axis counts samples."""

import contextlib
import itertools
import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from lab.util.trees import Tree, concatenate, count_rows, map_tree, take

Item = TypeVar("Item")
_END = object()


def rebatch(blocks: Iterable[Tree], size: int, drop_remainder: bool = False) -> Iterator[Tree]:
    """Blocks of exactly `size` samples, in new arrays; the last may be smaller."""
    pieces: list[Tree] = []
    missing = size
    for block in blocks:
        start, rows = 0, count_rows(block)
        while rows - start >= missing:
            yield concatenate([*pieces, take(block, slice(start, start + missing))])
            pieces, start, missing = [], start + missing, size
        if start < rows:
            pieces.append(take(block, slice(start, None)) if start else block)
            missing -= rows - start
    if pieces and not drop_remainder:
        yield concatenate(pieces)


def shuffle(blocks: Iterable[Tree], capacity: int, random: np.random.Generator) -> Iterator[Tree]:
    """Each new sample takes the place of a random one in a buffer of `capacity`, which is yielded."""
    size = min(max(capacity // 16, 1), 1024)
    incoming = rebatch(blocks, size)
    if not (first := list(itertools.islice(incoming, capacity // size))):
        return
    buffer = concatenate(first)
    del first
    held = count_rows(buffer)
    for block in incoming:
        slots = random.choice(held, count_rows(block), replace=False)
        yield take(buffer, slots)
        buffer = map_tree(lambda old, new, slots=slots: _put(old, slots, new), buffer, block)
    order = random.permutation(held)
    for start in range(0, held, size):
        yield take(buffer, order[start : start + size])


def _put(column: np.ndarray, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
    column = column.astype(np.result_type(column, values), copy=False)  # text can get longer
    column[slots] = values
    return column


class _Ahead(Generic[Item]):
    """Runs an iterable in a thread, at most `depth` items ahead of its reader."""

    def __init__(self, items: Iterable[Item], depth: int) -> None:
        self._queue: queue.Queue[Any] = queue.Queue(depth)
        self._closed = False
        self._failure: Exception | None = None
        threading.Thread(target=self._produce, args=(items,), daemon=True).start()

    def __iter__(self) -> Iterator[Item]:
        while (item := self._queue.get()) is not _END:
            yield item
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(queue.Empty):
            self._queue.get_nowait()  # makes room for the one item that the thread may be waiting to put

    def _produce(self, items: Iterable[Item]) -> None:
        try:
            for item in items:
                self._queue.put(item)
                if self._closed:
                    return
        except Exception as error:
            self._failure = error
        self._queue.put(_END)


def chain_ahead(streams: Iterable[Iterable[Item]], threads: int, depth: int) -> Generator[Item, None, None]:
    """Chain streams in order, while up to `threads` of them are being read."""
    running: deque[_Ahead[Item]] = deque()
    streams = iter(streams)
    try:
        while True:
            running.extend(_Ahead(stream, depth) for stream in itertools.islice(streams, threads - len(running)))
            if not running:
                return
            yield from running[0]
            running.popleft()
    finally:
        for ahead in running:
            ahead.close()
