"""The one form in which every stateful part hands itself over: arrays and JSON, never objects."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from lab.util.errors import DamagedFileError
from lab.util.trees import map_data

# Dicts with text keys and lists, nested freely. Leaves are NumPy arrays, JSON values (NaN included) or segments.
# Arrays may be live views: a state is written, or copied, before its owner moves on.
State = dict[str, Any]


@dataclass(frozen=True)
class Segment:
    """Arrays that never change under this name, so that a run's checkpoints store them only once."""

    name: str
    read: Callable[[], dict[str, np.ndarray]]


class Stateful(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


def require_parts(state: Collection[str], names: Collection[str], owner: str) -> None:
    """Refuse a state that lacks one of these parts, or has any other."""
    if lacking := [name for name in names if name not in state]:
        raise DamagedFileError(f"the checkpoint of {owner} lacks {', '.join(map(repr, lacking))}")
    if unknown := [name for name in state if name not in names]:
        raise DamagedFileError(f"the checkpoint of {owner} has the unknown part {', '.join(map(repr, unknown))}")


def load_whole(holder: Stateful, state: State, owner: str) -> list[str]:
    """Load a state, refusing one with an unknown part or without a needed one. Return the parts that were done without.

    Those are the ones that `holder` reads with `get`, as an older version did not save them.
    """
    try:
        holder.load_state_dict(state)
    except KeyError as error:
        raise DamagedFileError(f"the checkpoint of {owner} lacks {error}") from error
    own = holder.state_dict()
    require_parts(state, [name for name in own if name in state], owner)
    return [name for name in own if name not in state]


def copy_state(state: State) -> State:
    """Return one whose arrays stay as they are when its owner moves on."""
    return map_data(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, state)
