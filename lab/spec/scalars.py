"""Unquoted values whose meaning depends on the field that receives them.

`1e5` is a number, but also a fair commit hash; `no` is false, but also a fair name. The readers therefore keep each
such value's spelling, and the schema picks a meaning once it knows the field's type.
"""

import math
import re
from typing import Any

from lab.util.trees import map_data

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_WHOLE = re.compile(rf"[-+]?{_DIGITS}")
_DECIMAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_MAX_NUMBER_LENGTH = 400
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}


class SpelledInt(int):
    text: str


class SpelledFloat(float):
    text: str


class Switch(str):
    """An unquoted yes, no, on or off."""


def parse_number(text: str) -> int | float | None:
    """Read `3e-4`, `1e6`, `100_000` or `010` (ten, not octal). Anything else, overflow included, gives None."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    if _WHOLE.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def parse_scalar(text: str) -> Any:
    """Read one unquoted value, remembering its spelling where a text field may want it back."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if text.lower() in _SWITCHES:
        return Switch(text)
    number = parse_number(text)
    if number is None:
        return text
    spelled = SpelledInt(number) if isinstance(number, int) else SpelledFloat(number)
    spelled.text = text
    return spelled


def as_text(value: Any) -> Any:
    """What an unquoted value means to a text field."""
    if isinstance(value, SpelledInt | SpelledFloat):
        return value.text
    return str(value) if isinstance(value, Switch) else value


def as_value(value: Any) -> Any:
    """What an unquoted value means to any other field."""
    if isinstance(value, Switch):
        return _SWITCHES[value.lower()]
    if isinstance(value, SpelledInt):
        return int(value)
    return float(value) if isinstance(value, SpelledFloat) else value


def plain(data: Any) -> Any:
    """A copy of `data` that holds only Python's own types."""
    return map_data(as_value, data)
