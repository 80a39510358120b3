"""Checking before each replay, in a few microseconds, that Python still holds what the recording took from it."""

import ctypes
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

ABSENT = object()
PLAIN = (type(None), bool, int, float, str, bytes, np.generic)

# PyObject_GetAttr keeps a reference each time, so `getattr` is for plain values only.
_C_API: dict[Any, str] = {
    len: "PyObject_Size",
    dict.get: "PyDict_GetItem",
    list.__getitem__: "PyList_GetItem",
    getattr: "PyObject_GetAttr",
}
_LOAD = 1  # in place of a function's address: read the word at the first argument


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
    """`differs`, the kernels' loop over words and calls of Python's C API, makes most checks in a tenth of the time.

    If it finds a difference, Python decides whether that matters.
    """

    def __init__(self, rows: dict[Callable[..., Any], list[tuple[Any, ...]]], differs: Any = None) -> None:
        """Guard the result of each function on each of its rows, which begin with the Read to blame."""
        self._checks: list[_Check] = []
        for function in filter(rows.get, rows):
            reads, *columns = zip(*rows[function], strict=True)
            self._checks.append(_Check(function, columns, list(map(function, *columns)), reads))
        self._differs, self.failed = differs, SOMETHING  # what was last found to have changed
        self._tabulate()

    def _tabulate(self) -> None:
        rows = [list(_rows(check)) for check in self._checks]
        self._others = [check for check, own in zip(self._checks, rows, strict=True) if not own]
        self._table = np.array([*(word for own in rows for row in own for word in row), 0], np.int64)
        self._address = self._table.ctypes.data

    def hold(self) -> bool:
        try:
            unchanged = self._differs and not self._differs(self._address)
            for function, columns, values, reads in self._others if unchanged else self._checks:
                now = list(map(function, *columns))
                if not all(map(operator.is_, now, values)) and not all(same := list(map(is_same, now, values))):
                    self.failed = reads[same.index(False)]
                    return False
                values[:] = now
        except AttributeError:
            return False
        if self._differs and not unchanged:  # equal values, but other objects
            self._tabulate()
        return True


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, (*PLAIN, frozenset)) and bool(one == other))


def _rows(check: _Check) -> Iterator[tuple[int, int, int, int]]:
    """Yield a check as a function's address, its two arguments and its result, if it can be put so."""
    function, (owners, *rest), values, _ = check
    if function in _C_API:
        address = ctypes.cast(getattr(ctypes.pythonapi, _C_API[function]), ctypes.c_void_p).value or 0
        keys = values if function is len else rest[0] if function is list.__getitem__ else map(id, rest[0])
        for owner, key, value in zip(owners, keys, values, strict=True):
            yield address, id(owner), key, value if function is len else id(value)
    elif function in (Tensor.data_ptr, torch.UntypedStorage.data_ptr) and (offsets := _offsets()):
        for each in owners:
            storage = each.untyped_storage() if isinstance(each, Tensor) else each
            bases = [id(each), each._cdata, each._cdata, storage._cdata]  # each is alive if those before it hold
            for base, offset in list(zip(bases, offsets, strict=True))[0 if isinstance(each, Tensor) else -1 :]:
                yield _LOAD, base + offset, 0, _word(base + offset)


@functools.cache
def _offsets() -> list[int]:
    """Find, in torch's own objects, the four words from which a tensor's address follows. Return none if one is not."""
    probe = torch.empty(12346)[12345:]
    storage = probe.untyped_storage()
    sought = [
        (id(probe), probe._cdata, type(probe).__basicsize__),
        (probe._cdata, storage._cdata, 192),
        (probe._cdata, 12345, 192),
        (storage._cdata, storage.data_ptr(), 64),
    ]
    found = [next((at for at in range(0, size, 8) if _word(base + at) == word), -1) for base, word, size in sought]
    return found if min(found) >= 0 else []


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value
