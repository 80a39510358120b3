"""Checking before each replay, in a few microseconds, that Python still holds what the recording took from it."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

ABSENT = object()
PLAIN = (type(None), bool, int, float, str, bytes, np.generic)

_C_API: dict[Any, str] = {len: "PyObject_Size", dict.get: "PyDict_GetItem", list.__getitem__: "PyList_GetItem"}


class Read(NamedTuple):
    label: str  # the way to it, such as self.config.gamma
    line: str
    value: Any


SOMETHING = Read("a tensor", "", None)


class _Check(NamedTuple):
    """One function on many objects, so that its loop runs in C."""

    function: Callable[..., Any]
    columns: list[tuple[Any, ...]]
    values: list[Any]
    reads: Sequence[Read]


class Guards:
    """Given `differs`, the library's loop over calls of Python's C API, most checks take a fifth of the time."""

    def __init__(self, rows: dict[Callable[..., Any], list[tuple[Any, ...]]], differs: Any = None) -> None:
        """Guard the result of each function on each of its rows, which begin with the Read to blame."""
        self._checks: list[_Check] = []
        for function in filter(rows.get, rows):
            reads, *columns = zip(*rows[function], strict=True)
            self._checks.append(_Check(function, columns, list(map(function, *columns)), reads))
        self._others = [check for check in self._checks if check.function not in _C_API]
        self._differs, self.failed = differs, SOMETHING  # what was last found to have changed
        self._tabulate()

    def _tabulate(self) -> None:
        words: list[int] = []
        for function, columns, values, _ in self._checks:
            if function in _C_API:
                address = ctypes.cast(getattr(ctypes.pythonapi, _C_API[function]), ctypes.c_void_p).value or 0
                keys = map(id, columns[1]) if function is dict.get else columns[-1] if function is not len else values
                for owner, key, value in zip(columns[0], keys, values, strict=True):
                    words += address, id(owner), key, value if function is len else id(value)
        self._table = np.array([*words, 0], np.int64)
        self._address = self._table.ctypes.data

    def hold(self) -> bool:
        unchanged = self._differs and not self._differs(self._address)
        for function, columns, values, reads in self._others if unchanged else self._checks:
            now = list(map(function, *columns))
            if now == values if len(columns) == 1 else all(map(operator.is_, now, values)):
                continue
            if not all(same := list(map(is_same, now, values))):
                self.failed = reads[same.index(False)]
                return False
            values[:] = now  # equal numbers, but other objects
            self._tabulate()
        return True


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, (*PLAIN, frozenset)) and bool(one == other))
