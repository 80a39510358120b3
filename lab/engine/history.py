"""All that decides whether a call is replayed. A replay rounds differently from PyTorch, so this is in checkpoints."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lab.engine.recording.guards import Read

MOST_SHAPES = 8  # of a step's arguments; calls with any others run in PyTorch

_FREE_CHANGES = 3
_CALLS_TO_REPAY = 100  # replays that save what one more recording costs


@dataclass
class History:
    calls: int = 0
    learns: bool = False  # whether it has a backward pass
    shapes: list[int] = field(default_factory=list)
    reads: dict[str, str] = field(default_factory=dict)  # the last value of each plain thing taken from Python
    changes: int = 0  # recordings that were made because one of those had changed
    renewals: int = 0  # recordings that were made because something else had, such as a tensor
    declined: list[str] | None = None  # the hazard that keeps the step in PyTorch

    def admits(self, key: tuple[Any, ...]) -> bool:
        shape = zlib.crc32(repr(key).encode())
        if shape not in self.shapes and len(self.shapes) < MOST_SHAPES:
            self.shapes.append(shape)
        return shape in self.shapes

    def note(self, reads: Iterable[Read]) -> Read | None:
        """Remember what a recording read, and return the first thing that has changed since the last."""
        now = {read.label: read for read in reads}
        changed = [read for label, read in now.items() if self.reads.get(label, read.value) != read.value]
        self.reads.update((label, read.value) for label, read in now.items())
        self.changes += bool(changed)
        return changed[0] if changed else None

    @property
    def changes_too_often(self) -> bool:
        return self.changes > _FREE_CHANGES + self.calls // _CALLS_TO_REPAY
