"""CSV tables that only grow, and can be cut back to where a checkpoint saw them."""

import csv
import logging
import math
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from lab.runtime.state import State
from lab.util.files import atomic_path

log = logging.getLogger(__name__)


class Table:
    """Keeps rows until `flush`, which appends them. The file is rewritten only when a new column appears."""

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self._path = path
        self._columns = dict.fromkeys(columns)  # an ordered set
        self._waiting: list[Mapping[str, Any]] = []
        self._rows_written = 0
        self._columns_written = 0

    def append(self, row: Mapping[str, Any]) -> None:
        if not row.keys() <= self._columns.keys():
            self._columns.update(dict.fromkeys(row))
        self._waiting.append(row)

    def flush(self) -> None:
        if self._columns_written != len(self._columns):
            self._rewrite()
        if self._waiting:
            with self._path.open("a", newline="", encoding="utf-8") as file:
                cells = ([_cell(row.get(column)) for column in self._columns] for row in self._waiting)
                csv.writer(file, lineterminator="\n").writerows(cells)
            self._rows_written += len(self._waiting)
            self._waiting.clear()

    def state_dict(self) -> State:
        self.flush()
        return {"rows": self._rows_written, "columns": list(self._columns)}

    def load_state_dict(self, state: State) -> None:
        """Drop what was written after `state` was taken: the resumed run writes it again."""
        self._rows_written = state["rows"]
        self._columns = dict.fromkeys(state["columns"])
        self._rewrite()

    def _rewrite(self) -> None:
        """Write the header and the rows that count so far. Columns are only ever added on the right."""
        width = len(self._columns)
        rows = self._read_rows()
        with atomic_path(self._path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(self._columns)
            writer.writerows(row[:width] + [""] * (width - len(row)) for row in rows)
        self._rows_written, self._columns_written = len(rows), width

    def _read_rows(self) -> list[list[str]]:
        rows = []
        if self._rows_written and self._path.exists():
            with self._path.open(newline="", encoding="utf-8", errors="replace") as file:
                whole_lines = (line for line in file if line.endswith("\n"))
                rows = list(islice(csv.reader(whole_lines), 1, self._rows_written + 1))
        if len(rows) < self._rows_written:
            log.warning("%s has lost %d of its rows; going on without them", self._path, self._rows_written - len(rows))
        return rows


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
