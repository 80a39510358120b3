"""Agents: algorithms, their networks and memories, and the stages that train them.

The names below are what an algorithm of your own is written with. They are imported when first used.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Algorithm": "algorithms.base",
    "AlgorithmConfig": "algorithms.base",
    "Batch": "memory.replay",
    "Choice": "records",
    "OffPolicy": "algorithms.off_policy",
    "OffPolicyConfig": "algorithms.off_policy",
    "Offline": "algorithms.offline",
    "OfflineConfig": "algorithms.offline",
    "Optimiser": "nets.optimiser",
    "Schedule": "schedules",
    "Setup": "algorithms.base",
    "Target": "nets.target",
    "Transition": "records",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
