"""Opening someone else's results must not run the code that they name."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lab.util.imports import import_path
from lab.util.trees import leaves

Trust = bool | Collection[str]  # in all code, in none, or in these import paths

# What lies under these keys is handed on as data or opened as a file, and may hold a colon for other reasons.
_NEVER_IMPORTED = ("kwargs", "info_metrics", "warm_start", "record", "dataset", "provenance")
_USERS_NAMES = "baselines"  # whose keys mean nothing, even if they are among those above
_TRACKERS = "trackers"  # whose settings, such as addresses, may stand beside or under the name


def import_paths(value: Any) -> Iterator[str]:
    """Yield all in a spec, or in a part of one, that could be taken as `module:Name`, whichever key it is under."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            parts = (part.partition("__")[0] for part in str(key).split("."))
            kind = next((part for part in parts if part in (*_NEVER_IMPORTED, _USERS_NAMES, _TRACKERS)), None)
            if kind == _USERS_NAMES:
                yield from import_paths(list(leaves(item, branches=(dict, list, tuple)).values()))
            elif kind == _TRACKERS:
                for entry in item if isinstance(item, list | tuple) else [item]:
                    yield from import_paths([*entry, entry.get("name")] if isinstance(entry, Mapping) else entry)
            elif kind is None:
                yield from import_paths([key, item])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from import_paths(item)
    elif isinstance(value, str) and ":" in value:
        yield value.strip()
    elif hasattr(value, "__qualname__"):
        yield import_path(value)


def untrusted(value: Any, trust: Trust) -> list[str]:
    return [] if trust is True else sorted(set(import_paths(value)) - set(trust or ()))
