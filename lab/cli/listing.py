"""The `list` command's table."""

import math
from typing import Any

from lab.cli.output import Output
from lab.util.formatting import format_number

UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))
FOR_PROGRAMS = ("variant", "error")  # the first is part of the name


def of_rows(rows: list[dict[str, Any]], nothing: str) -> Output:
    keys = dict.fromkeys(key for row in rows for key in row if key not in FOR_PROGRAMS)
    columns = [[key, *cells] for key in keys if any(cells := [_cell(key, row.get(key)) for row in rows])]
    padded = [[cell.ljust(width) for cell in column] for column in columns for width in [max(map(len, column))]]
    return Output({"rows": rows}, "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True)) or nothing)


def _cell(key: str, value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if key == "age":
        return next((f"{value // size:.0f} {unit}" for unit, size in UNITS if value >= size), f"{max(value, 0):.0f} s")
    if key == "progress":
        return f"{value:.0%}"
    if isinstance(value, int | float):
        return format_number(value) if key == "score" else f"{value:,.0f}"
    return " ".join((", ".join(map(str, value)) if isinstance(value, list) else str(value)).split())
