"""Numbers, commands and tables as text for people to read."""

import html
import math
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def format_number(value: float) -> str:
    """At least three significant digits, and at least one decimal: 0.963, 21.5, 1234.6."""
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value + 0.0:.3g}"
    return f"{value:.{max(1, 2 - math.floor(math.log10(abs(value))))}f}"


def format_count(count: int, noun: str) -> str:
    """1 episode, 2,000 episodes."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_command(*words: object) -> str:
    """A command to type into this system's shell."""
    texts = map(str, words)
    if sys.platform != "win32":
        return shlex.join(texts)
    return " ".join(text if re.fullmatch(r"[\w@.:/\\+-]+", text) else f'"{text}"' for text in texts)


def format_bytes(count: float) -> str:
    """7_056_000_000 gives "7.06 GB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{format_number(count)} TB"


def notebook_table(rows: Sequence[Mapping[str, Any]], caption: str = "", limit: int = 30) -> str:
    """HTML for a `_repr_html_`: the first rows, without the columns that are blank in all of them."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return format_number(value) if math.isfinite(value) else ""
        text = ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
        return html.escape(text)

    shown = [{key: cell(value) for key, value in row.items()} for row in rows[:limit]]
    keys = dict.fromkeys(key for row in shown for key in row if any(each.get(key) for each in shown))
    head = "".join(f"<th>{cell(key)}</th>" for key in keys)
    body = "".join("<tr>" + "".join(f"<td>{row.get(key, '')}</td>" for key in keys) + "</tr>" for row in shown)
    caption += f" (the first {limit} of {len(rows):,} rows)" * (len(rows) > limit)
    # The classes keep Jupyter from typesetting what lies between dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{cell(caption)}</caption><tr>{head}</tr>{body}</table>'
    )
