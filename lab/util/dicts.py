"""Nested dicts and their dotted paths."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def flatten(data: Mapping[Any, Any], separator: str = ".") -> dict[str, Any]:
    """{"a": {"b": 1}} gives {"a.b": 1}. Lists and empty dicts are values."""
    flat = {}
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            flat.update({f"{key}{separator}{path}": leaf for path, leaf in flatten(value, separator).items()})
        else:
            flat[str(key)] = value
    return flat


def unflatten(flat: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """{"a.b": 1} gives {"a": {"b": 1}}."""
    import pydash

    data: dict[str, Any] = {}
    for path, value in flat.items():
        pydash.set_(data, [*path.split(separator)], value)
    return data


def lookup(data: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data


def is_under(path: str, parents: Iterable[str]) -> bool:
    """Whether a dotted path is one of these, or lies within one."""
    return any(f"{path}.".startswith(f"{parent}.") for parent in parents)


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it: dicts merge, anything else replaces. Neither is modified."""
    merged = dict(base)
    for key, value in changes.items():
        both_dicts = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_dicts else value
    return merged


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
