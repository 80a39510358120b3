"""The arguments of a user's own class. They are saved as JSON, and must come back as they were given.

So a tuple, a set, a date, an infinity, or a dict with keys other than text is saved as a list that ends in its type.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from datetime import date, datetime
from pathlib import PurePath
from typing import Annotated, Any, NoReturn

from pydantic import BeforeValidator, PlainSerializer
from pydantic_core import to_jsonable_python

from lab.util.dicts import is_under

_TYPES: dict[str, Callable[[list[Any]], Any]] = {
    "$tuple": tuple,
    "$set": set,
    "$dict": dict,
    "$float": lambda items: float(*items),
    "$date": lambda items: date.fromisoformat(*items),
    "$datetime": lambda items: datetime.fromisoformat(*items),
}


def _tagged(value: Any) -> Any:
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return [*([_tagged(key), _tagged(item)] for key, item in value.items()), "$dict"]
    if isinstance(value, list | tuple):
        return [*map(_tagged, value)] + ["$tuple"] * isinstance(value, tuple)
    if isinstance(value, set):
        return [*sorted(map(_tagged, value), key=repr), "$set"]
    if isinstance(value, float) and not math.isfinite(value):
        return [str(float(value)), "$float"]
    if type(value) in (date, datetime):
        return [value.isoformat(), f"${type(value).__name__}"]
    if not isinstance(value, str | int | float | PurePath | None):
        saved = to_jsonable_python(value, fallback=_refuse)
        warnings.warn(
            f"`kwargs` holds a {type(value).__name__}, which is saved as {saved!r}. "
            "Whatever reads the saved spec, as `eval` does, will pass that in its place",
            stacklevel=1,
        )
    return value


def _refuse(value: Any) -> NoReturn:
    raise ValueError(f"`kwargs` holds a {type(value).__name__}, which has no JSON form")


def _untagged(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _untagged(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_untagged(item) for item in value]
    if not (items and isinstance(items[-1], str) and items[-1] in _TYPES):
        return items
    try:
        return _TYPES[items[-1]](items[:-1])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{value} does not make a {items[-1][1:]}: {error}") from None


def with_tagged_kwargs(data: Any) -> Any:
    """Prepare a part of a spec that is kept unvalidated. Its keys may be dotted paths."""
    if isinstance(data, list | tuple):
        return [with_tagged_kwargs(item) for item in data]
    if not isinstance(data, Mapping):
        return data
    return {key: _tagged_at(str(key), item) for key, item in data.items()}


def _tagged_at(path: str, value: Any) -> Any:
    return _tagged(value) if "kwargs" in path.split(".") else with_tagged_kwargs(value)


def with_tagged_choices(block: Any, path: str = "") -> Any:
    """Prepare a search block, nested or dotted: each choice is saved as it would be at the searched path."""
    if isinstance(block, Mapping):
        return {key: with_tagged_choices(item, f"{path}.{key}") for key, item in block.items()}
    if not isinstance(block, list | tuple):
        return block
    if searched := path.rpartition("__")[0]:
        return [_tagged_at(searched, choice) for choice in block]
    return [with_tagged_choices(item, path) for item in block]


def with_tagged_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Prepare values by dotted path, of which some may belong to the search block."""
    return {
        path: with_tagged_choices(value, path) if is_under(path, ["search"]) else _tagged_at(path, value)
        for path, value in settings.items()
    }


def as_plain_json(data: Any) -> Any:
    """Return saved data without its types, as the first release saved it."""
    return to_jsonable_python(_untagged(data), inf_nan_mode="null")


Kwargs = Annotated[dict[str, Any], BeforeValidator(_untagged), PlainSerializer(_tagged, when_used="json")]
