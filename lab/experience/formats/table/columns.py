"""Which of a table's columns hold what."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from lab.experience.formats.source import AmbiguousError
from lab.spec.names import suggest

Columns = Mapping[str, str | Sequence[str]]

_SEEN, _PART = r"(obs|observations?|states?)", r"([\W_].*|\d+)?"
_NEXT = rf"(next[\W_]?{_SEEN}{_PART}|{_SEEN}[\W_]next([\W_]?\d+\W?)?|{_SEEN}{_PART}[\W_]next)"
# Each role, and the names by which its columns are found when they are not given.
USUAL_NAMES = {
    "observation": rf"(?!{_NEXT}$){_SEEN}{_PART}",
    "action": r"actions?([\W_]?\d+\W?)?",
    "reward": r"rewards?",
    "episode": r"episodes?([\W_]?(id|index))?",
    "step": r"(time[\W_]?)?step",
    "next_observation": _NEXT,
    "terminated": r"terminated|terminals?|terminations?|dones?",
    "truncated": r"truncated|truncations?|timeouts?",
}
ENDINGS = ("terminated", "truncated")
SEVERAL = ("observation", "action", "next_observation")
_ONLY_IF_NAMED = (*ENDINGS, "next_observation")  # once any column is


def folded(name: object) -> str:
    """A name or a label as it is compared: letter case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def listed(columns: Columns) -> dict[str, list[str]]:
    for role in columns.keys() - USUAL_NAMES.keys():
        raise AmbiguousError(f"columns: unknown key {role!r}; {suggest(role, USUAL_NAMES)}")
    given = {role: names for role, names in columns.items() if names is not None}
    return {role: [*map(str, names if isinstance(names, Iterable) and not isinstance(names, str) else [names])]
            for role, names in given.items()}  # fmt: skip


def count_known(header: Sequence[str], columns: Columns) -> int:
    """How much a row looks like the header."""
    patterns = [name for names in listed(columns).values() for name in names]
    usual = sum(bool(_usual(role, header)) for role in USUAL_NAMES)
    return usual + 2 * sum(bool(_matching(pattern, header)) for pattern in patterns)


def find_columns(header: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """Return the positions of each role's columns."""
    given, found = listed(columns), {}
    for role, patterns in given.items():
        found[role] = [position for pattern in patterns for position in _required(role, pattern, header)]
    taken = {position for positions in found.values() for position in positions}
    for role in USUAL_NAMES:
        if role not in given and not (given and role in _ONLY_IF_NAMED):
            found[role] = [position for position in _usual(role, header) if position not in taken]
    found = {role: positions for role, positions in found.items() if positions}
    _check(found, header)
    return found


def _check(found: dict[str, list[int]], header: Sequence[str]) -> None:
    for role in ("observation", "action", *(() if found.keys() & ENDINGS else ["episode"])):
        if role not in found:
            raise AmbiguousError(
                f"no column is known to hold the {role}; name it with dataset.columns.{role}, or --{role} "
                f"(its columns: {', '.join(filter(None, header[:40]))})"
            )
    names = [folded(name) for name in header]
    for role, positions in found.items():
        if len(positions) > 1 and role not in SEVERAL:
            both = " and ".join(repr(header[position]) for position in positions[:2])
            raise AmbiguousError(f"both {both} could be the {role}; name one with dataset.columns.{role}, or --{role}")
        for position in positions:
            if names.count(names[position]) > 1 or positions.count(position) > 1:
                raise AmbiguousError(f"the {role}'s column {header[position]!r} is there, or is named, twice")
    if "next_observation" in found and len(found["next_observation"]) != len(found["observation"]):
        raise AmbiguousError("next_observation needs one column for each of the observation's, in the same order")


def _usual(role: str, header: Sequence[str]) -> list[int]:
    return [position for position, name in enumerate(header) if re.fullmatch(USUAL_NAMES[role], folded(name))]


def _matching(pattern: str, header: Sequence[str]) -> list[int]:
    wanted, names = folded(pattern), [folded(name) for name in header]
    if wanted in names or "*" not in wanted:
        return [names.index(wanted)] if wanted in names else []
    return [position for position, name in enumerate(names) if fnmatch.fnmatchcase(name, wanted.replace("[", "[[]"))]


def _required(role: str, pattern: str, header: Sequence[str]) -> list[int]:
    if not (positions := _matching(pattern, header)):
        raise AmbiguousError(f"there is no column {pattern!r} for the {role}; {suggest(pattern, filter(None, header))}")
    return positions
