"""Matching what the user typed against the valid names."""

import difflib
import re
from collections.abc import Iterable

_MAX_LISTED = 20


def as_name(text: str) -> str:
    """`text` as a part of a spec's name, and so of a folder's."""
    return re.sub(r"[^\w.+-]+", "_", text).strip("_")


def nearest_name(text: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(text.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(text: str, names: Iterable[str]) -> str:
    """The end of an error message: the nearest name, or failing that the valid ones."""
    names = list(names)
    if nearest := nearest_name(text, names):
        return f"did you mean {nearest!r}?"
    if not names:
        return "none is allowed here"
    return "choose from " + ", ".join(names[:_MAX_LISTED]) + (", ..." if len(names) > _MAX_LISTED else "")


def find_name(text: object, names: Iterable[str]) -> str | None:
    """The name that `text` spells, in any letter case; None if there is none."""
    if not isinstance(text, str):
        return None
    matches = [name for name in names if name.casefold() == text.strip().casefold()]
    return str(text) if text in matches else next(iter(matches), None)


def match_name(text: object, names: Iterable[str], what: str) -> str:
    """The name that `text` spells, in any letter case. Raises ValueError, naming the nearest, if there is none."""
    names = list(names)
    if (name := find_name(text, names)) is None:
        raise ValueError(f"unknown {what} {text!r}; {suggest(str(text), names)}")
    return name
