"""A table's columns, by their roles, from any kind of file or from a dataframe."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lab.experience.formats.source import AmbiguousError, ReadOptions
from lab.experience.formats.table.cells import Column, cells_of
from lab.experience.formats.table.columns import SEVERAL, find_columns
from lab.experience.formats.table.text import read_text
from lab.experience.uris import Uri
from lab.util.imports import require_extra
from lab.util.machine import available_memory

Table = dict[str, list[Column]]


def read_table(origin: Uri | pd.DataFrame, options: ReadOptions) -> tuple[list[str], Table]:
    """Return the names of all columns, and those that have a role, without their empty rows."""
    header, table = _read_frame(origin, options) if isinstance(origin, pd.DataFrame) else _read_file(origin, options)
    first, *others = (column for columns in table.values() for column in columns)
    for column in others:
        if len(column.rows) != len(first.rows):
            raise AmbiguousError(f"{column.name!r} has {len(column.rows)} rows, and {first.name!r} {len(first.rows)}")
    empty = first.empty
    for column in others:
        empty[empty] = column[empty].empty
    if empty.all():
        raise AmbiguousError("it has no rows beneath its header")
    return header, take_rows(table, ~empty) if empty.any() else table


def take_rows(table: Table, index: np.ndarray) -> Table:
    rows = table["action"][0].rows[index]
    return {
        role: [replace(column, cells=column.cells[index], rows=rows) for column in columns]
        for role, columns in table.items()
    }


def _read_file(file: Uri, options: ReadOptions) -> tuple[list[str], Table]:
    head = file.read(4)
    if head == b"PAR1":
        return _read_parquet(file, options)
    if head == b"PK\x03\x04":
        return _read_arrays(file, options)
    with file.open() as stream:
        return read_text(stream.read(), options)


def _read_parquet(file: Uri, options: ReadOptions) -> tuple[list[str], Table]:
    require_extra("pyarrow", "arrow")
    with file.open() as stream:
        return _read_frame(pd.read_parquet(stream), options)


def _read_frame(frame: pd.DataFrame, options: ReadOptions) -> tuple[list[str], Table]:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return _select([*map(str, frame.columns)], lambda position: _as_array(frame.iloc[:, position]), options)


def _as_array(series: pd.Series) -> Any:
    if isinstance(series.dtype, pd.StringDtype | pd.CategoricalDtype):
        return cells_of(series)
    cells = series.to_numpy()
    if cells.dtype != object or not (filled := series.notna().to_numpy()).any():
        return cells
    if isinstance(first := cells[filled.argmax()], dict):
        raise AmbiguousError(f"column {series.name!r} holds records; give each of their fields a column of its own")
    if not isinstance(first, list | tuple | np.ndarray):
        return cells
    blank = np.full(_stacked(first).shape, np.nan)
    arrays = [_stacked(cell) if is_filled else blank for cell, is_filled in zip(cells, filled, strict=True)]
    for row in np.flatnonzero([array.shape != blank.shape for array in arrays]):
        raise AmbiguousError(f"row {row}, column {series.name!r}: its shape is {arrays[row].shape}, not {blank.shape}")
    return np.array(arrays)


def _stacked(cell: Any) -> np.ndarray:
    """Parquet's lists of lists arrive as arrays of arrays."""
    array = np.asarray(cell)
    return np.array([*map(_stacked, array)]) if array.dtype == object and array.ndim else array


def _read_arrays(file: Uri, options: ReadOptions) -> tuple[list[str], Table]:
    with file.open() as stream, np.load(stream, allow_pickle=False) as arrays:
        if not all(name.endswith(".npy") for name in arrays.zip.namelist()):
            raise AmbiguousError("it is an archive, but not one of NumPy's; save a workbook's sheet as CSV")
        if (size := sum(member.file_size for member in arrays.zip.infolist())) > available_memory():
            raise AmbiguousError(f"its arrays take {size / 1e9:.1f} GB, which is more memory than is available")
        return _select(arrays.files, lambda position: np.atleast_1d(arrays[arrays.files[position]]), options)


def _select(header: list[str], read: Callable[[int], Any], options: ReadOptions) -> tuple[list[str], Table]:
    """Rows are counted from 0, as Python would index them."""

    def column(role: str, position: int) -> Column:
        cells = read(position)
        cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
        if cells.ndim > 1 and not (role in SEVERAL and cells.dtype.kind in "biuf" and all(cells.shape[1:])):
            wanted = "numbers" if role in SEVERAL else "one value"
            found = f"{cells.dtype.name}{list(cells.shape[1:])}"
            raise AmbiguousError(
                f"column {header[position]!r} holds {found} in each row, and the {role} needs {wanted}"
            )
        cells = cells.astype(str) if cells.dtype.kind == "S" else cells
        return Column(header[position], cells, np.arange(len(cells)), options.decimal or ".")

    roles = find_columns(header, options.columns)
    return header, {role: [column(role, position) for position in positions] for role, positions in roles.items()}
