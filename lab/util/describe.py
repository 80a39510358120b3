"""What an object holds and how large it is, for logs."""

import reprlib
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from lab.util.formatting import format_bytes


def describe(target: object) -> str:
    """The class and size of an object, then one line for each public attribute."""
    attributes = {name: value for name, value in getattr(target, "__dict__", {}).items() if not name.startswith("_")}
    lines = [f"{type(target).__name__} ({format_bytes(size_in_memory(target))})"]
    return "\n".join(lines + [f"  {name} = {_summary(value)}" for name, value in attributes.items()])


def size_in_memory(target: object) -> int:
    """The bytes that an object and all that it holds take up. Shared objects and views of arrays count once."""
    seen: dict[int, object] = {}
    waiting, total = [target], 0
    while waiting:
        item: Any = waiting.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType | types.FunctionType):
            continue
        seen[id(item)] = item
        total += item.nbytes if hasattr(type(item), "untyped_storage") else sys.getsizeof(item)
        waiting.extend(_parts(item))
    return total


def _parts(item: Any) -> Iterable[object]:
    if isinstance(item, Mapping):
        return [*item.keys(), *item.values()]
    if isinstance(item, list | tuple | set | frozenset | deque):
        return item
    if hasattr(type(item), "__array_interface__"):
        return [item.base]
    return getattr(item, "__dict__", {}).values()


def _summary(value: Any) -> str:
    if getattr(value, "shape", None) and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return reprlib.repr(value)
