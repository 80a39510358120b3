"""Checking before each replay, in a few microseconds, that Python still holds what the recording took from it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

ABSENT = object()
PLAIN = (type(None), bool, int, float, str, bytes, np.generic)


class Read(NamedTuple):
    label: str  # the way to it, such as self.config.gamma
    line: str
    value: Any


class Guards:
    """Each check applies one function to many objects, so that its loop runs in C."""

    def __init__(self) -> None:
        self._checks: list[tuple[Callable[..., Any], list[tuple[Any, ...]], list[Any], Sequence[Read]]] = []
        self.failed = Read("something", "", None)

    def add(self, function: Callable[..., Any], rows: Sequence[tuple[Read, *tuple[Any, ...]]]) -> None:
        """Guard the result of the function on the rest of each row."""
        if rows:
            reads, *columns = zip(*rows, strict=True)
            self._checks.append((function, columns, list(map(function, *columns)), reads))

    def hold(self) -> bool:
        try:
            for function, columns, values, reads in self._checks:
                if function is getattr or function is operator.getitem:  # these may give tensors, which `==` misjudges
                    if all(map(operator.is_, map(function, *columns), values)):
                        continue
                elif list(map(function, *columns)) == values:
                    continue
                now = list(map(function, *columns))
                if not all(same := list(map(is_same, now, values))):
                    self.failed = reads[same.index(False)]
                    return False
                values[:] = now
        except LookupError:
            return False
        return True


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, (*PLAIN, frozenset)) and bool(one == other))
