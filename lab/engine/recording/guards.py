"""Checking before each replay, in a few microseconds, that Python still holds what the recording took from it."""

import copy
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

ABSENT = object()
PLAIN = (type(None), bool, int, float, str, bytes, np.generic)


class Read(NamedTuple):
    label: str  # the way to it, such as self.config.gamma
    line: str
    value: Any


class Guards:
    """Each check applies one function to many objects, so that its loop runs in C."""

    def __init__(self, containers: list[Read]) -> None:
        self._containers = containers
        self._contents = [read.value for read in containers]
        self._copies = list(map(copy.copy, self._contents))
        self._checks: list[tuple[Callable[..., Any], list[tuple[Any, ...]], list[Any], Sequence[Read]]] = []
        self.failed = Read("a tensor", "", None)  # what was last found to have changed

    def add(self, function: Callable[..., Any], rows: Sequence[tuple[Read, *tuple[Any, ...]]]) -> None:
        """Guard the result of the function on the rest of each row."""
        if rows:
            reads, *columns = zip(*rows, strict=True)
            self._checks.append((function, columns, list(map(function, *columns)), reads))

    def hold(self) -> bool:
        if not _equal(self._contents, self._copies):
            pairs = zip(self._containers, self._copies, strict=True)
            self.failed = next(read for read, before in pairs if not _equal(read.value, before))
            return False
        for function, columns, values, reads in self._checks:
            if len(columns) == 1:  # a measure, such as an address
                if list(map(function, *columns)) == values:
                    continue
            elif all(map(operator.is_, map(function, *columns), values)):
                continue
            now = list(map(function, *columns))
            if not all(same := list(map(is_same, now, values))):
                self.failed = reads[same.index(False)]
                return False
            values[:] = now
        return True


def _equal(one: Any, other: Any) -> bool:
    try:
        return one == other
    except (RuntimeError, ValueError):  # two tensors or arrays met, which happens only if they are not one
        return False


def can_pass_for_another(value: Any) -> bool:
    """Whether `==` could take another object for this one, although a replay would have to tell them apart."""
    if isinstance(value, Tensor | np.ndarray):
        return math.prod(value.shape) == 1
    return not isinstance(value, PLAIN) and type(value).__eq__ is not object.__eq__


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, PLAIN) and bool(one == other))
