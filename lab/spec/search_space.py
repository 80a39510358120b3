"""The `search` block: which paths of a spec vary, and over what."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lab.spec.names import match_name
from lab.spec.scalars import parse_number, plain
from lab.spec.validation import fault_list

MAX_GRID_POINTS = 100_000


@dataclass(frozen=True)
class Dimension:
    """One searched path. `arguments` are the values of a `grid_search` or `choice`, else the kind's numbers."""

    path: str
    kind: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class _Range:
    form: str
    count: int
    whole: bool
    holds: Callable[..., bool]


_LISTS = ("grid_search", "choice")
_RANGES = {
    "uniform": _Range("[low, high] with low < high", 2, False, lambda low, high: low < high),
    "loguniform": _Range("[low, high] with 0 < low < high", 2, False, lambda low, high: 0 < low < high),
    "randint": _Range("whole numbers [low, high) with low < high", 2, True, lambda low, high: low < high),
    "qrandint": _Range(
        "whole numbers [low, high, step] with low <= high and step > 0",
        3,
        True,
        lambda low, high, step: low <= high and step > 0,
    ),
    "normal": _Range("[mean, std] with std > 0", 2, False, lambda _, std: std > 0),
}
_ALIASES = {"randn": "normal"}
KINDS = (*_LISTS, *_RANGES)


def parse_search(block: Any) -> list[Dimension]:
    """The dimensions of a nested or dotted search block, in order of path. One InputError lists all faults."""
    dimensions: dict[str, Dimension] = {}
    faults = []
    for key, arguments in _leaves(block, ""):
        try:
            dimension = _dimension(key, plain(arguments))
            if clash := next((path for path in dimensions if _overlap(path, dimension.path)), None):
                raise ValueError(f"{clash} is searched already")
            dimensions[dimension.path] = dimension
        except ValueError as error:
            faults.append(f"search{'.' if key else ''}{key}: {error}")
    points = math.prod(len(each.arguments) for each in dimensions.values() if each.kind == "grid_search")
    if points > MAX_GRID_POINTS:
        faults.append(f"search: the grid has {points:,} points, and may have at most {MAX_GRID_POINTS:,}")
    if faults:
        raise fault_list("the search block", faults)
    return [dimensions[path] for path in sorted(dimensions)]


def flatten_search(block: Any) -> dict[str, Any]:
    """The dotted form, {"path__kind": arguments}, of a search block in either form. Nothing is checked."""
    return dict(_leaves(block, ""))


def _leaves(block: Any, path: str) -> list[tuple[str, Any]]:
    if "__" in path.rpartition(".")[2]:
        return [(_without_list_index(path), block)]
    if isinstance(block, Mapping):
        children = list(block.items())
    elif isinstance(block, list) and all(isinstance(item, Mapping) for item in block):
        children = list(enumerate(block))
    else:
        return [] if block is None else [(_without_list_index(path), block)]
    return [leaf for key, child in children for leaf in _leaves(child, f"{path}.{key}" if path else str(key))]


def _without_list_index(path: str) -> str:
    """SLM Lab 4 keeps its one agent and its one environment in lists."""
    return path.replace(".0.", ".", 1) if path.startswith(("agent.0.", "env.0.")) else path


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def _dimension(key: str, arguments: Any) -> Dimension:
    path, _, kind = key.rpartition("__")
    if not all(path.split(".")):
        raise ValueError(f"a searched key is written KEY__KIND, with two underscores; the kinds are {', '.join(KINDS)}")
    kind = match_name(_ALIASES.get(kind.lower(), kind), KINDS, "kind of search")
    if kind in _RANGES:
        return Dimension(path, kind, _numbers(_RANGES[kind], arguments))
    if not (isinstance(arguments, list | tuple) and arguments):
        raise ValueError(f"should be a list of values (found {arguments!r})")
    return Dimension(path, kind, tuple(arguments))


def _numbers(rule: _Range, arguments: Any) -> tuple[float, ...]:
    items = arguments if isinstance(arguments, list | tuple) else ()
    numbers: list[Any] = [parse_number(item) if isinstance(item, str) else item for item in items]
    usable = all(_is_number(number) and (not rule.whole or number == int(number)) for number in numbers)
    if not (usable and len(numbers) == rule.count and rule.holds(*numbers)):
        raise ValueError(f"should be {rule.form} (found {arguments!r})")
    return tuple(map(int if rule.whole else float, numbers))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
