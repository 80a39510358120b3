"""Keyword arguments as the Zoo writes them: a mapping, or Python text, which is parsed and never evaluated."""

import ast
import math
from typing import Any

from lab.spec.names import nearest_name
from lab.spec.scalars import parse_number, plain
from lab.util.errors import InputError

REQUIRED: Any = object()


class Keywords:
    """Remembers which have been read, so that no other is dropped in silence."""

    def __init__(self, given: Any, path: str = "") -> None:
        self._prefix = f"{path}." if path else ""
        values = _parse(given, path) if isinstance(given, str) else {} if given is None else plain(given)
        if not isinstance(values, dict):
            raise InputError(f"{path or 'the entry'}: should be a mapping, or dict(...) as text (found {given!r})")
        self._values, self._read, self._inner = values, set[str](), list[Keywords]()

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        if default is REQUIRED and self._values.get(key) is None:
            raise self.error(key, "is required")
        return self._values.get(key, default)

    def number(self, key: str, default: Any = REQUIRED) -> Any:
        """None is passed on only where it is the default."""
        value = self.get(key, default)
        number: Any = parse_number(value.strip()) if isinstance(value, str) else value
        if value is not default and not (type(number) in (int, float) and abs(number) < math.inf):
            raise self.error(key, "should be a number")
        return number

    def flag(self, key: str, default: bool) -> bool:
        if (value := self.get(key, default)) not in (True, False):
            raise self.error(key, "should be True or False")
        return bool(value)

    def inner(self, key: str) -> "Keywords":
        self._inner.append(Keywords(self.get(key), self._prefix + key))
        return self._inner[-1]

    def fixed(self, **only: Any) -> None:
        """Refuse any other value of these."""
        for key, value in only.items():
            if self.get(key, value) != value:
                raise self.error(key, f"the lab has only {value!r}")

    def rest(self) -> dict[str, Any]:
        rest = {key: value for key, value in self._values.items() if key not in self._read}
        self._read |= rest.keys()
        return rest

    def error(self, key: str, problem: str) -> InputError:
        found = f" (found {self._values[key]!r})" if key in self._values else ""
        return InputError(f"{self._prefix}{key}: {problem}{found}")

    def unread(self) -> list[str]:
        """Name each, with the known key that it may be a slip for."""
        near = {key: nearest_name(str(key), self._read, 0.8) for key in self._values if key not in self._read}
        own = [f"{self._prefix}{key}" + (f" (did you mean {name}?)" if name else "") for key, name in near.items()]
        return own + [key for inner in self._inner for key in inner.unread()]


def _parse(text: str, path: str) -> Any:
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"{path}: only literals, names and dict(...) are read: {cause}") from None


def _value(node: ast.expr | None) -> Any:
    """A name, such as nn.ReLU, becomes its text."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(each.arg for each in node.keywords):
            return {each.arg: _value(each.value) for each in node.keywords}
        case ast.Dict():
            return {_value(key): _value(value) for key, value in zip(node.keys, node.values, strict=True)}
        case ast.List() | ast.Tuple():
            return [_value(each) for each in node.elts]
        case ast.Name():
            return node.id
        case ast.Attribute(value=ast.Name() | ast.Attribute()):
            return f"{_value(node.value)}.{node.attr}"
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
    raise ValueError(f"found {ast.unparse(node)[:60] if node else '**'}")
