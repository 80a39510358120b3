"""`${KEY}` in a spec's values. They are filled after parsing, so a value can never change the file's structure."""

from collections.abc import Mapping
from typing import Any

import regex

from lab.spec.scalars import SpelledFloat, SpelledInt, as_text
from lab.util.trees import map_data

PLACEHOLDER = regex.compile(r"\$\{([\w.-]+)\}")


def find_placeholders(data: Any) -> list[str]:
    """The keys of all placeholders, in order of appearance."""
    keys: list[str] = []
    map_data(lambda value: keys.extend(PLACEHOLDER.findall(value) if isinstance(value, str) else ()), data)
    return list(dict.fromkeys(keys))


def fill_placeholders(data: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone takes its value's type; within a longer text it is spelled out."""

    def fill(text: Any) -> Any:
        if not isinstance(text, str) or "${" not in text:
            return text
        if alone := PLACEHOLDER.fullmatch(text):
            return _whole_as_integer(values[alone[1]])
        return PLACEHOLDER.sub(lambda match: str(as_text(values[match[1]])), text)

    return map_data(fill, data)


def _whole_as_integer(value: Any) -> Any:
    """As in SLM Lab, `1e7` fills in as an integer, which matters to a constructor that takes it."""
    if not (isinstance(value, SpelledFloat) and value.is_integer()):
        return value
    whole = SpelledInt(value)
    whole.text = value.text
    return whole
