"""Reading sessions' CSV tables, even in mid-write, and writing tables that are safe to open in a spreadsheet.

Neither needs pandas, whose import would cost a short run more than the rest of its analysis.
"""

import csv
import io
import json
import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lab.util.files import atomic_path, to_strict_json

log = logging.getLogger(__name__)

RETURN = "total_reward"
AXES = {"frame": "frames", "opt_step": "gradient steps"}  # what may count progress, by preference
SAMPLE_BYTES = 100_000
# A spreadsheet would run such text, unless an apostrophe comes first. Those already there count, so it can be undone.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


@dataclass(frozen=True)
class Table:
    """Numeric columns of equal length. A blank cell, or a column that is not there, reads as NaN."""

    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name] if name in self.columns else np.full(len(self), np.nan)

    def has(self, name: str) -> bool:
        return bool(np.isfinite(self[name]).any())

    @property
    def axis(self) -> str:
        """The column that counts progress. An offline run has no episodes, and its `frame` only repeats `opt_step`."""
        if self.has("opt_step") and not (self["epi"] > 0).any() and np.array_equal(self["frame"], self["opt_step"]):
            return "opt_step"
        return next((name for name in AXES if (self[name] > 0).any()), "frame")

    def points(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the axis and a column, in the rows where neither is blank."""
        x, y = self[self.axis], self[name]
        known = np.isfinite(x) & np.isfinite(y)
        return x[known], y[known]


def read_table(path: Path) -> Table:
    """Read the whole rows of a CSV file. A missing file is an empty table."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return Table({})
    return _parse(text, path)


def read_sample(path: Path) -> Table:
    """Read evenly spaced rows of a table that may have millions."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _parse("".join(islice(file, 0, None, path.stat().st_size // SAMPLE_BYTES + 1)), path)
    except FileNotFoundError:
        return Table({})


@lru_cache(maxsize=8)  # one trial's analysis asks for the same few tables many times
def _parse(text: str, path: Path) -> Table:
    whole_lines = text[: text.rfind("\n") + 1]  # a line with no end may have lost digits
    header, *rows = list(csv.reader(io.StringIO(whole_lines.replace("\0", "")))) or [[]]
    cells = [[_number(cell) for cell in row] for row in rows if len(row) == len(header)]
    values = np.array(cells, dtype=float).reshape(len(cells), len(header))
    values[np.isinf(values)] = np.nan
    values.flags.writeable = False
    table = Table(dict(zip(map(unescape_formula, header), values.T, strict=True)))
    if rows and ("frame" not in header or np.isnan(table["frame"]).any()):
        log.warning(
            "%s: its `frame` column cannot be read whole, so rows are left out. If a spreadsheet saved it, "
            "save it again with the header first, commas between cells, and plain numbers with decimal points",
            path,
        )
    return table


def write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(to_cell, columns))
        writer.writerows([to_cell(row.get(column)) for column in columns] for row in map(to_strict_json, rows))


def to_cell(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _number(cell: str) -> float:
    try:
        return float(cell) if cell else math.nan
    except ValueError:
        return math.nan
