"""A circular store whose checkpoints hold each row only once."""

import math
from functools import partial

import numpy as np

from lab.runtime.state import Segment, State

Layout = dict[str, tuple[tuple[int, ...], np.dtype | type]]

_SEGMENT_BYTES = 8 * 2**20


def row_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


class Ring:
    """The newest `capacity` rows of some arrays. Rows are numbered as they come: row r lies at r mod capacity."""

    def __init__(self, name: str, layout: Layout, capacity: int) -> None:
        self.name, self.capacity = name, capacity
        self.arrays: dict[str, np.ndarray] = {}
        self.added = 0
        self.widen(layout)

    def widen(self, layout: Layout) -> None:
        """Add arrays, before any row is: this changes the length of segments."""
        self.arrays |= {key: np.zeros((self.capacity, *shape), dtype) for key, (shape, dtype) in layout.items()}
        bytes_each = sum(array[0].nbytes for array in self.arrays.values())
        self.segment_rows = max(1, min(_SEGMENT_BYTES // bytes_each, math.ceil(self.capacity / 8)))

    def append(self, rows: dict[str, np.ndarray], count: int) -> None:
        start = self.added % self.capacity
        self.added += count
        if start + count <= self.capacity:
            for key, array in self.arrays.items():
                array[start : start + count] = rows[key]
            return
        kept = min(count, self.capacity)
        indices = np.arange(self.added - kept, self.added) % self.capacity
        for key, array in self.arrays.items():
            array[indices] = rows[key][-kept:]

    def read(self, start: int, stop: int) -> dict[str, np.ndarray]:
        indices = np.arange(start, stop) % self.capacity
        return {key: array[indices] for key, array in self.arrays.items()}

    def sealed(self) -> range:
        """Return the first row of each whole segment that is still, at least in part, in the ring."""
        size = self.segment_rows
        return range(max(0, self.added - self.capacity) // size * size, self.added // size * size, size)

    def state_dict(self) -> State:
        # The oldest segment may be partly overwritten. Loading goes in order, so it overwrites that part again.
        sealed = self.sealed()
        segments = [Segment(f"{self.name}-{start}", partial(self.read, start, start + sealed.step)) for start in sealed]
        return {"start": sealed.start, "segments": segments, "tail": self.read(sealed.stop, self.added)}

    def load_state_dict(self, state: State) -> None:
        self.added = state["start"]
        for segment in [*state["segments"], Segment("tail", lambda: state["tail"])]:
            rows = segment.read()
            self.append(rows, len(next(iter(rows.values()))))
