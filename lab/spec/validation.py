"""Checking raw data against a schema, with every fault reported at once."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lab.util.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

_UNION_MEMBERS = {"bool", "int", "float", "str", "none", "callable", "constrained-int", "constrained-float"}
_NOT_A_MAPPING = ("model_type", "dict_type", "model_attributes_type")
_NAMED_BLOCKS = ("env", "agent.algorithm", "agent.memory", "agent.net.optim_spec")
_MAX_FAULTS = 50
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlevel = 2


def validate(model_class: type[Model], raw: Any, source: str) -> Model:
    """Build the model, or raise one InputError that lists each fault with its path and what was found there."""
    try:
        return model_class.model_validate(raw)
    except ValidationError as error:
        raise fault_list(source, describe_faults(error, raw)) from None


def fault_list(source: str, faults: Sequence[str]) -> InputError:
    """One error for all the faults of a file."""
    if len(faults) == 1:
        return InputError(f"{source}: {faults[0]}")
    lines = [*faults[:_MAX_FAULTS], *(["..."] if len(faults) > _MAX_FAULTS else [])]
    return InputError("\n  ".join([f"{source} has {len(faults)} errors:", *lines]))


def describe_faults(error: ValidationError, raw: Any) -> list[str]:
    """One line for each faulty path. The members of a union fail one by one, and are put back together here."""
    by_path: dict[str, list[ErrorDetails]] = {}
    for fault in error.errors():
        by_path.setdefault(_path(fault["loc"], raw), []).append(fault)
    return [
        _line(path, faults)
        for path, faults in by_path.items()
        if not (_from_union(path, faults) and any(other.startswith(f"{path}.") for other in by_path))
    ]


def _from_union(path: str, faults: list[ErrorDetails]) -> bool:
    return all(".".join(map(str, fault["loc"])) != path for fault in faults)


def _path(location: Iterable[str | int], raw: Any) -> str:
    """The dotted path of a fault, without the names that pydantic gives to the members of unions."""
    parts = []
    for part in location:
        if isinstance(raw, Mapping) and part in raw:
            raw = raw[part]
        elif isinstance(part, int):
            raw = raw[part] if isinstance(raw, list | tuple) and part < len(raw) else None
        elif part in _UNION_MEMBERS or "[" in part or part[:1].isupper():
            continue
        else:
            raw = None
        parts.append(str(part))
    return ".".join(parts)


def _line(path: str, faults: list[ErrorDetails]) -> str:
    first = faults[0]
    message = ", or ".join(dict.fromkeys(_message(fault) for fault in faults))
    about_whole_block = isinstance(first["input"], Mapping | BaseModel) and first["type"] in ("value_error", "missing")
    if path in _NAMED_BLOCKS and isinstance(first["input"], str) and first["type"] in _NOT_A_MAPPING:
        return f"{path}: {message}, such as {{name: {first['input']}}}"
    already_quoted = isinstance(first["input"], str) and f"{first['input']!r};" in message
    if not (about_whole_block or already_quoted or first["type"] == "unknown_key"):
        message = f"{message} (found {_brief.repr(first['input'])})"
    return f"{path}: {message}" if path else message


def _message(fault: ErrorDetails) -> str:
    if fault["type"] == "missing":
        return "is required"
    if fault["type"] in _NOT_A_MAPPING:
        return "should be a mapping of keys to values"
    if fault["type"] in ("tuple_type", "list_type"):
        return "should be a list"
    return fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
