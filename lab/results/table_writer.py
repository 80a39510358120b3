"""CSV tables that only grow, and can be cut back to where a checkpoint saw them."""

import csv
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from lab.results.tables import to_cell, unescape_formula
from lab.runtime.state import State
from lab.util.files import atomic_path

log = logging.getLogger(__name__)


class TableWriter:
    """Keeps rows until `flush`, which appends them. The file is rewritten only when a new column appears."""

    def __init__(self, path: Path, columns: Iterable[str]) -> None:
        self._path = path
        self._columns = dict.fromkeys(columns)  # an ordered set
        self._waiting: list[Mapping[str, Any]] = []
        self._rows_written = 0
        self._columns_written = 0
        self._held = False  # by another program, as Excel does on Windows

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        for cells in self._written():
            yield dict(zip(self._columns, map(_value, cells), strict=True))
        yield from self._waiting

    def append(self, row: Mapping[str, Any]) -> None:
        if not row.keys() <= self._columns.keys():
            self._columns.update(dict.fromkeys(row))
        self._waiting.append(row)

    def flush(self) -> None:
        """Write the waiting rows. While another program holds the file, they go on waiting."""
        try:
            if self._held:
                self._path.open("a").close()  # cheaper than finding out at the end of a rewrite
            if self._columns_written != len(self._columns):
                self._rewrite()
            if self._waiting:
                self._append_waiting(self._path)
                self._rows_written += len(self._waiting)
                self._waiting.clear()
            self._held = False
        except PermissionError:
            if not self._held:
                log.warning("%s cannot be written; if a program has it open, close that. Its rows are kept", self._path)
            self._held = True

    def close(self) -> None:
        """Flush for the last time. If the file is still held, write the whole table beside it."""
        self.flush()
        if self._held:
            spare = self._path.with_name(f"whole_{self._path.name}")
            self._copy_written(spare)
            self._append_waiting(spare)
            log.warning("%s lacks its last rows: put %s in its place", self._path, spare.name)

    def state_dict(self) -> State:
        self.flush()
        waiting = {"waiting": list(map(dict, self._waiting))} if self._waiting else {}
        return {"rows": self._rows_written, "columns": list(self._columns), **waiting}

    def load_state_dict(self, state: State) -> None:
        """Drop what was written after `state` was taken: the resumed run writes it again."""
        self._columns, self._waiting = dict.fromkeys(state["columns"]), state.get("waiting", [])
        self._rows_written, self._columns_written = state["rows"], 0
        self.flush()

    def _rewrite(self) -> None:
        rows = self._copy_written(self._path)
        if rows < self._rows_written:
            log.warning("%s has lost %d of its rows; going on without them", self._path, self._rows_written - rows)
        self._rows_written, self._columns_written = rows, len(self._columns)

    def _copy_written(self, path: Path) -> int:
        """Write the header and the rows that count so far, one at a time, and return how many there were."""
        count = 0
        with atomic_path(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(map(to_cell, self._columns))
            for cells in self._written():
                writer.writerow(cells)
                count += 1
        return count

    def _append_waiting(self, path: Path) -> None:
        with path.open("a", newline="", encoding="utf-8") as file:
            cells = ([to_cell(row.get(column)) for column in self._columns] for row in self._waiting)
            csv.writer(file, lineterminator="\n").writerows(cells)

    def _written(self) -> Iterator[list[str]]:
        """Columns are only ever added on the right."""
        width = len(self._columns)
        for cells in islice(_lines(self._path), 1, self._rows_written + 1):
            yield cells[:width] + [""] * (width - len(cells))


def read_column(path: Path, name: str, blank: float | None = None) -> Iterator[float]:
    """Yield a column's finite numbers, and any `blank` for its other cells, without holding the table in memory."""
    lines = _lines(path)
    header = list(map(unescape_formula, next(lines, [])))
    for cells in lines:
        value = _value(dict(zip(header, cells, strict=False)).get(name, ""))
        if isinstance(value, float) and math.isfinite(value):
            yield value
        elif blank is not None and name in header:
            yield blank


def _lines(path: Path) -> Iterator[list[str]]:
    with suppress(FileNotFoundError), path.open(newline="", encoding="utf-8", errors="replace") as file:
        yield from csv.reader(line for line in file if line.endswith("\n"))


def _value(cell: str) -> float | str | None:
    try:
        return float(cell)
    except ValueError:
        return unescape_formula(cell) or None
