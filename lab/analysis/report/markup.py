"""HTML built from parts. Every plain string is escaped, so users' text cannot become markup by oversight."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

from lab.analysis.charts.axes import value_label
from lab.analysis.statistics import MIN_SESSIONS, Interval, probability_of_improvement
from lab.results.folder import is_number

BLANK = "–"
TOO_FEW = f"too few sessions for an interval (it takes {MIN_SESSIONS})"
STATUSES = ("done", "pruned", "failed", "running", "paused", "interrupted", "waiting")


class Html(str):
    """Text that is already markup."""


class Cell(NamedTuple):
    """What a table's cell shows, and what it is sorted by."""

    content: Any
    key: Any


def join(*children: Any) -> Html:
    """Join markup, text and lists of either. None is nothing."""
    return Html("".join(map(_markup, children)))


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """Make an element. In attribute names, `class_` stands for class and `data_key` for data-key."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items() if value is not None)
    written = "".join(f' {key}="{escape(str(value))}"' for key, value in pairs)
    return Html(f"<{name}{written}>" + ("" if name in ("img", "input") else f"{join(*children)}</{name}>"))


def section(title: str, remark: str, *children: Any) -> Html:
    return tag("section", tag("h2", title), tag("p", remark, class_="remark") if remark else None, *children)


def notice(text: str) -> Html:
    return tag("p", text, class_="notice")


def tile(label: str, value: str, remark: str = "") -> Html:
    return tag("div", tag("span", label), tag("strong", value), tag("small", remark), class_="tile")


def table(headings: Iterable[str], rows: Iterable[Iterable[Any]], searchable: bool = False) -> Html:
    """Make a table that sorts by any column."""
    head = tag("tr", [tag("th", tag("button", _breakable(text), type="button"), scope="col") for text in headings])
    body = [tag("tr", [_cell(value) for value in row]) for row in rows]
    box = tag("input", type="search", placeholder="Filter rows", aria_label="Filter rows") if searchable else None
    scrolling = tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="scroll")
    return tag("div", box, scrolling, class_="table")


def number(value: Any) -> str:
    """Format a measurement with about four significant digits."""
    if not is_number(value):
        return BLANK
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0:.4g}"


def between(low: float | None, high: float | None) -> str:
    return BLANK if low is None else f"{number(low)} to {number(high)}"


def setting(value: Any) -> Cell:
    """Show a value of a spec: briefly, with all of its digits on hover."""
    if isinstance(value, float):
        return Cell(tag("span", value_label(value), title=value), value)
    return Cell(value_label(value), value if is_number(value) else value_label(value))


def interval(bounds: Interval | None) -> Cell:
    return _too_few(TOO_FEW) if bounds is None else Cell(between(*bounds), bounds.low)


def chance(scores: Sequence[float], others: Sequence[float]) -> Cell:
    """Show the chance that one of `scores` is above one of `others`."""
    if min(len(scores), len(others)) < MIN_SESSIONS:  # one against one would always give 0%, 50% or 100%
        return _too_few(f"it takes {MIN_SESSIONS} on each side")
    probability = probability_of_improvement(scores, others)
    return Cell(f"{100 * probability:.3g}%", probability)


def status(name: str) -> Cell:
    return Cell(tag("span", name, class_=f"status {name if name in STATUSES else ''}"), name)


def _too_few(hint: str) -> Cell:
    return Cell(tag("span", "too few sessions", class_="muted", title=hint), None)


def _markup(child: Any) -> str:
    if isinstance(child, Html):
        return child
    if isinstance(child, list):
        return join(*child)
    return "" if child is None else escape(str(child))


def _breakable(path: str) -> Html:
    """Let a dotted path wrap after its dots."""
    return Html(escape(path).replace(".", ".<wbr>"))


def _cell(value: Any) -> Html:
    if not isinstance(value, Cell):
        missing = value is None or (isinstance(value, float) and not math.isfinite(value))
        value = Cell(BLANK, None) if missing else Cell(number(value) if isinstance(value, float) else value, value)
    if is_number(value.key):
        return tag("td", value.content, data_number=value.key)
    return tag("td", value.content, data_blank="" if value.key is None else None)
