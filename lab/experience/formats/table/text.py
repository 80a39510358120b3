"""CSV and TSV as spreadsheets save them. The first lines show the header, the separator and the decimal mark."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pandas as pd

from lab.experience.formats.source import AmbiguousError, ReadOptions
from lab.experience.formats.table.cells import Column, cells_of
from lab.experience.formats.table.columns import count_known, find_columns, folded
from lab.util.files import decode_text

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 100
SAMPLE_ROWS = 1000
_DECIMAL = {".": re.compile(r"\W?[\d, '’]*\.\d+(e.*)?"), ",": re.compile(r"\W?[\d. '’]*,\d+(e.*)?")}
_FRACTION = re.compile(r"(^|[;,\t|])-?\d+[.,]\d+($|[;,\t|])")
_EITHER = re.compile(r"\W?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or thousands


def read_text(content: bytes, options: ReadOptions) -> tuple[list[str], dict[str, list[Column]]]:
    """Return the header and each role's columns. Rows are counted as a spreadsheet shows them."""
    content = decode_text(content, plain_newlines=False).encode()
    separator, above, header = _find_header(content, options)
    found = find_columns(header, options.columns)
    sample = list(itertools.islice(_rows(content, separator), above + 1, above + 1 + SAMPLE_ROWS))
    numeric = [position for role in found.keys() - {"episode"} for position in found[role]]
    decimal = options.decimal or _find_decimal(sample, sorted(numeric), separator, header, above + 2)
    width = max(len(row) for row in [header, *sample])
    parse = partial(_parse, content, separator, decimal, above, width)
    frame = parse({})
    for position in found.get("episode", ()):
        if _may_be_rounded(frame[position]):
            frame[position] = parse({position: "str"})[position]
    rows = np.arange(len(frame)) + above + 2
    for position in range(len(header), width):
        beyond = Column(f"number {position + 1}", frame[position].to_numpy(), rows)
        beyond.refuse(~beyond.empty, f"lies beyond the header; a cell that holds {separator!r} needs quotes")
    used = {position for positions in found.values() for position in positions}
    columns = {position: Column(header[position], cells_of(frame[position]), rows, decimal) for position in used}
    if (repeated := _repeats_header(list(columns.values()))).any():
        columns = {position: column[~repeated] for position, column in columns.items()}
    return header, {role: [columns[position] for position in positions] for role, positions in found.items()}


def _parse(content: bytes, separator: str, decimal: str, above: int, width: int, types: dict[int, str]) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.BytesIO(content),
            sep=separator,
            decimal=decimal,
            skiprows=above + 1,
            names=range(width),
            dtype=types,
            skip_blank_lines=False,  # which keeps the rows' numbers
            skipinitialspace=True,
            keep_default_na=False,  # "None" and "NA" are fair categories
            na_values=[""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise AmbiguousError(f"{cause}; a cell that holds {separator!r} or a quote needs quotes around it") from None


def _may_be_rounded(ids: pd.Series) -> bool:
    """As floats, 1.1 and 1.10 are one id, and so are long neighbours."""
    return ids.dtype.kind == "f" and bool(((ids % 1 > 0) | (ids.abs() >= 2**53)).any())


def _rows(content: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    try:
        yield from (
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        )
    except csv.Error:  # a quote that never closes, of which pandas says more
        return


def _find_header(content: bytes, options: ReadOptions) -> tuple[str, int, list[str]]:
    """Return the separator, the number of rows above the header, and the header: the row that names most columns."""
    candidates = [
        (separator, above, row)
        for separator in SEPARATORS
        for above, row in enumerate(itertools.islice(_rows(content, separator), MAX_TITLE_ROWS + 1))
        if any(row)
    ]
    if not candidates:
        raise AmbiguousError("it is empty")
    count = cache(partial(count_known, columns=options.columns))
    return max(candidates, key=lambda each: (count(_words(each[2])), len(each[2])))


def _words(row: list[str]) -> tuple[str, ...]:
    """Most rows are data, and comparing each of their numbers with every name would be slow in a wide table."""
    return tuple(cell for cell in row if not _FRACTION.search(cell))


def _find_decimal(sample: list[list[str]], positions: list[int], separator: str, header: list[str], first: int) -> str:
    cells = [
        (first + number, header[position], row[position].lower())
        for number, row in enumerate(sample)
        for position in positions
        if position < len(row)
    ]
    clear = [cell for *_, cell in cells if not _EITHER.fullmatch(cell)]
    votes = {mark: sum(map(bool, map(pattern.fullmatch, clear))) for mark, pattern in _DECIMAL.items()}
    if not any(votes.values()):
        for row, name, cell in cells:
            if _EITHER.fullmatch(cell) and ("," in cell or separator != ","):
                raise AmbiguousError(
                    f"row {row}, column {name!r}: {cell!r} may be a fraction or thousands; "
                    "give the decimal mark with dataset.decimal, or --decimal"
                )
    return max(votes, key=votes.__getitem__)


def _repeats_header(columns: list[Column]) -> np.ndarray:
    """Flag the headers that are left in files which were joined end to end."""
    repeated = np.full(len(columns[0].rows), not any(column.is_numeric for column in columns))
    for column in columns if repeated.any() else ():
        repeated[repeated] = [folded(cell) == folded(column.name) for cell in column.cells[repeated]]
    return repeated
