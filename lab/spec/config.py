"""The base class and the field types from which every part of the spec's schema is made."""

import functools
import math
import numbers
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from lab.spec.names import find_name, match_name, suggest  # noqa: F401 (algorithms import match_name from here)
from lab.spec.scalars import as_text, as_value, parse_number, plain
from lab.spec.zoo.hints import sb3_hint
from lab.util.imports import import_path
from lab.util.trees import map_data

_IMPORT_PATH = re.compile(r"[\w.]+:[\w.<>]+")


def _to_number(value: Any) -> int | float:
    number = as_value(value)
    if isinstance(number, str):
        number = parse_number(number.strip())
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise ValueError("should be a number")
    number = int(number) if isinstance(number, numbers.Integral) else float(number)
    if not abs(number) < math.inf:
        raise ValueError("should be a finite number")
    return number


def _to_integer(value: Any) -> int:
    number = _to_number(value)
    if number != int(number):
        raise ValueError("should be a whole number")
    return int(number)


def _check_importable(value: Any) -> Any:
    if callable(value):
        return value
    if isinstance(value, str) and _IMPORT_PATH.fullmatch(value.strip()):
        return value.strip()
    raise ValueError("should be an import path such as 'module:Name'")


def _dump_importable(value: Any) -> str:
    return value if isinstance(value, str) else import_path(value)


# Bounds come before the validator, so that they appear in the JSON Schema.
Integer = Annotated[int, BeforeValidator(_to_integer)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_to_integer)]
PositiveCount = Annotated[int, Field(gt=0), BeforeValidator(_to_integer)]
Number = Annotated[float, BeforeValidator(_to_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_to_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_to_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_to_number)]
# A "module:Name" string or the class itself; JSON gets the path. Validating it imports nothing.
Importable = Annotated[
    str | Callable[..., Any],
    PlainValidator(_check_importable, json_schema_input_type=str),
    PlainSerializer(_dump_importable, return_type=str, when_used="json"),
]


class Config(BaseModel):
    """One block of a spec: immutable, with unknown keys refused and `Literal` names matched in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _read_block(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, Mapping):
            return handler(data)
        fields = _fields_by_key(cls)
        try:
            return handler({key: fields.get(key, _ANYTHING).interpret(value) for key, value in data.items()})
        except ValidationError as error:
            faults = [_with_suggestion(fault, fields) for fault in error.errors()]
            raise ValidationError.from_exception_data(cls.__name__, faults) from None


@dataclass(frozen=True)
class _Accepts:
    """What a field takes, as far as that settles the meaning of an unquoted value."""

    blocks: bool = False
    only_text: bool = False
    names: tuple[str, ...] = ()

    def interpret(self, value: Any) -> Any:
        if self.blocks and isinstance(value, Mapping | list | tuple):
            return value  # The inner block knows its own fields.
        if not (self.only_text or self.names):
            return plain(value)
        return map_data(self._interpret_scalar, value)

    def _interpret_scalar(self, value: Any) -> Any:
        return find_name(as_text(value), self.names) or (as_text(value) if self.only_text else as_value(value))


_ANYTHING = _Accepts()


@functools.cache
def _fields_by_key(config: type[Config]) -> dict[str, _Accepts]:
    return {field.alias or name: _accepts(field.annotation) for name, field in config.model_fields.items()}


def _accepts(annotation: Any) -> _Accepts:
    leaves = [leaf for leaf in _leaves(annotation) if leaf not in (type(None), Ellipsis)]
    classes = [leaf if isinstance(leaf, type) else type(leaf) for leaf in leaves]
    return _Accepts(
        blocks=any(issubclass(kind, BaseModel) for kind in classes),
        only_text=bool(classes) and all(issubclass(kind, str | PurePath) for kind in classes),
        names=tuple(leaf for leaf in leaves if isinstance(leaf, str)),
    )


def _leaves(annotation: Any) -> Iterator[Any]:
    """The classes and literal values that an annotation is made of."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None:
        yield annotation
    elif origin is Literal:
        yield from arguments
    elif origin is Annotated:
        yield from _leaves(arguments[0])
    elif origin is not Callable:
        for argument in arguments:
            yield from _leaves(argument)


def _with_suggestion(fault: ErrorDetails, fields: Mapping[str, _Accepts]) -> InitErrorDetails:
    kind, message, location = fault["type"], fault["msg"], fault["loc"]
    if kind == "extra_forbidden":
        key = str(location[-1])
        kind, message = "unknown_key", f"unknown key; {sb3_hint(key, fields) or suggest(key, fields)}"
    elif kind == "literal_error" and location and (names := fields.get(str(location[0]), _ANYTHING).names):
        kind, message = "unknown_name", f"unknown name; {suggest(str(fault['input']), names)}"
    return {"type": PydanticCustomError(kind, message), "loc": location, "input": fault["input"]}
