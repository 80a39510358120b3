"""A `Dataset` or a dataframe in place of a path. A spec is plain values, so it holds a name for the data."""

from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

_PREFIX = "<in memory "
_held: "WeakValueDictionary[str, InMemory]" = WeakValueDictionary()


class InMemory:
    """Its name finds it again for as long as a spec holds it."""

    def __init__(self, data: Any) -> None:
        self.data, self._name = data, f"{_PREFIX}{uuid4().hex[:8]}>"
        _held[self._name] = self

    def __str__(self) -> str:
        return self._name

    def __deepcopy__(self, memo: object) -> "InMemory":
        return self


def is_data(value: object) -> bool:
    """Tell a `Dataset` or a dataframe, without importing either."""
    return any(kind.__name__ in ("Dataset", "DataFrame") for kind in type(value).__mro__)


def held(value: Any) -> Any:
    """Return the data that `value` is or names, and anything else as it is."""
    if isinstance(value, str) and value.startswith(_PREFIX):
        if value not in _held:
            raise ValueError("names data that is no longer in memory; give the data itself again")
        return _held[value]
    return InMemory(value) if is_data(value) else value
