"""Saving a vector of environments, restoring it, and telling whether it came back the same."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from lab.env.collector.statistics import EpisodeStatistics
from lab.env.vector.fingerprint import Fingerprint, describe_differences
from lab.runtime.state import State
from lab.util.seeding import preserved_global_random

logger = logging.getLogger(__name__)

Call = Callable[[str, dict[int, tuple[Any, ...]]], dict[int, Any]]  # as `VectorEnv.call`


def save_envs(call: Call, statistics: EpisodeStatistics) -> State:
    saved = call("save", dict.fromkeys(range(len(statistics.episodes)), ()))
    return {"copies": [saved[index] for index in sorted(saved)], "fingerprints": _fingerprints(call, statistics)}


def restore_envs(
    call: Call, statistics: EpisodeStatistics, state: State, leaves: list[np.ndarray], unstepped: bool, label: str
) -> tuple[list[int], bool]:
    """Return the indices of those that did not reach the saved observation's `leaves`, and whether all are exact."""

    def is_restored(index: int, reached: tuple[list[np.ndarray], float] | bool) -> bool:
        if isinstance(reached, bool):
            return reached
        same = all(np.array_equal(leaf, saved[index]) for leaf, saved in zip(reached[0], leaves, strict=True))
        return same and reached[1] == statistics.returns[index]

    episodes = enumerate(zip(state["copies"], statistics.lengths.tolist(), strict=True))
    arguments = {index: (saved, length, statistics.actions(index), unstepped) for index, (saved, length) in episodes}
    with preserved_global_random():
        results = call("restore", arguments)
    lost = [index for index in arguments if not is_restored(index, results[index])]
    doubts = describe_differences(state.get("fingerprints"), _fingerprints(call, statistics))
    if lost:
        doubts.insert(0, f"{len(lost)} of {len(arguments)} environments came out differently, and start a new episode")
    if doubts:
        logger.warning(
            "%s may not be as it was, so this resume is not exact: %s. For an exact one, the environment and its "
            "wrappers need state_dict and load_state_dict methods that cover all that outlives an episode.",
            *(label, "; ".join(doubts)),
        )
    return lost, not doubts


def _fingerprints(call: Call, statistics: EpisodeStatistics) -> list[Fingerprint]:
    found = call("fingerprint", {index: (count == 1,) for index, count in enumerate(statistics.episodes)})
    return [found[index] for index in sorted(found)]
