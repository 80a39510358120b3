"""A batched environment's `info`: an array for each key, and under `_key` flags for the rows that have it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

FINAL_OBSERVATION, FINAL_INFO = "final_obs", "final_info"


class Infos:
    """Reads as a list of each sub-environment's own `info`, which is made only when asked for, or a key at a time.

    Sub-environments flagged in `final` have theirs under `final_info`, since the same step has reset them.
    """

    idle: np.ndarray | bool = False  # the sub-environments whose info is that of a reset

    def __init__(self, info: Mapping[str, Any], count: int, final: np.ndarray | None = None) -> None:
        self._info, self._count, self._final = _copied(info), count, final
        if final is not None and FINAL_INFO not in info:
            self._final = None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(self._count))

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self._final is not None and self._final[index]:
            return self._own(self._info[FINAL_INFO], index) or {}
        return self._own(self._info, index)

    def mentions(self, key: str) -> bool:
        """Tell whether any sub-environment may have this key."""
        last = self._info.get(FINAL_INFO, {})
        return key in self._info or not isinstance(last, Mapping) or key in last

    def column(self, key: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a key's values and flags for the rows that have one; None unless they are arrays of numbers."""
        usual = self._column(self._info, key)
        if self._final is None:
            return usual
        if not isinstance(self._info[FINAL_INFO], Mapping):
            return None
        last = self._column(self._info[FINAL_INFO], key)
        if usual is None or last is None:
            return None
        if not (usual[1].any() and last[1].any()):
            return (usual[0], usual[1] & ~self._final) if usual[1].any() else (last[0], last[1] & self._final)
        rows = self._final.reshape(-1, *[1] * (last[0].ndim - 1))
        return np.where(rows, last[0], usual[0]), np.where(self._final, last[1], usual[1])

    def _column(self, info: Mapping[str, Any], key: str) -> tuple[np.ndarray, np.ndarray] | None:
        if key not in info:
            return np.zeros(self._count), np.zeros(self._count, bool)
        values = info[key]
        if not (isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.shape[:1] == (self._count,)):
            return None
        return values, np.asarray(info.get(f"_{key}", np.ones(self._count)), bool)

    def _own(self, value: Any, index: int) -> Any:
        if not isinstance(value, Mapping):
            has_rows = isinstance(value, list | tuple) or np.ndim(value)
            return value[index] if has_rows and len(value) == self._count else value
        flags = {key: value.get(f"_{key}") for key in value if not (str(key).startswith("_") and key[1:] in value)}
        kept = (key for key, flag in flags.items() if flag is None or flag[index])
        return {key: self._own(value[key], index) for key in kept if key not in (FINAL_OBSERVATION, FINAL_INFO)}


def _copied(value: Any) -> Any:
    """The environment may write to its arrays again."""
    if isinstance(value, Mapping):
        return {key: _copied(part) for key, part in value.items()}
    return value.copy() if isinstance(value, np.ndarray | list) else value
