"""The one form in which every stateful part hands itself over: arrays and JSON, never objects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# Dicts with text keys and lists, nested freely. Leaves are NumPy arrays, JSON values (NaN included) or segments.
# Arrays may be live views: a state is written, or copied, before its owner moves on.
State = dict[str, Any]


@dataclass(frozen=True)
class Segment:
    """Arrays that never change under this name, so that a run's checkpoints store them only once."""

    name: str
    read: Callable[[], dict[str, np.ndarray]]
