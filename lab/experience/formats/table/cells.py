"""What a column's cells mean: numbers, flags or categories. A cell that means nothing is named by row and column."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from lab.experience.formats.source import AmbiguousError
from lab.experience.formats.table.columns import folded

MAX_CATEGORIES = 1000
_LARGEST = np.finfo(np.float32).max
_SWITCHES = {
    **dict.fromkeys(["true", "yes", "wahr", "vrai", "verdadero"], 1.0),
    **dict.fromkeys(["false", "no", "falsch", "faux", "falso"], 0.0),
}
_FLAGS = _SWITCHES | {"y": 1.0, "t": 1.0, "x": 1.0, "n": 0.0, "f": 0.0}
_MISSING = re.compile(r"[-+]?(nan|inf|infinity)|n/a|null|#.*|\W*")
_LIKE_A_NUMBER = re.compile(r"\W*\d|.*(\d[.,]\d|\w\(\W*\d)")  # also "EUR 1.50" and "tensor([2])"
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?"),
}


@dataclass(frozen=True)
class Column:
    name: str
    cells: Any  # an array, in which a cell may be an array itself, or a Categorical
    rows: np.ndarray  # as the user would find them
    decimal: str = "."

    def __getitem__(self, index: Any) -> Self:
        return replace(self, cells=self.cells[index], rows=self.rows[index])

    @property
    def is_numeric(self) -> bool:
        return self.cells.dtype.kind in "biuf"

    @property
    def empty(self) -> np.ndarray:
        if self.is_numeric:
            return _in_any(np.isnan(self.cells))
        codes, texts = self._distinct()
        return np.array([not text for text in texts])[codes]

    @property
    def holds_labels(self) -> bool:
        """Whether it is words throughout. One number among them makes the words mistakes."""
        if self.is_numeric:
            return False
        texts = {text for text in self._distinct()[1] if not _MISSING.fullmatch(text)}
        return not (any(map(_LIKE_A_NUMBER.match, texts)) or texts <= _SWITCHES.keys())

    def labels(self) -> set[str]:
        codes, texts = self._distinct()
        self.refuse(np.array([bool(_MISSING.fullmatch(text)) for text in texts])[codes], "is not a category")
        return set(texts) - {""}

    def codes(self, labels: Sequence[object]) -> np.ndarray:
        """Each cell's index among the labels."""
        indices = {_as_text(label): index for index, label in enumerate(labels)}
        codes, texts = self._distinct()
        found = np.array([indices.get(text, -1) for text in texts])[codes]
        self.refuse(found < 0, f"is not among its categories ({', '.join(map(str, labels[:20]))})")
        return found

    def groups(self) -> np.ndarray:
        """Number the different values in the order in which they first appear."""
        self.refuse(self.empty, "")
        if self.is_numeric:
            return pd.factorize(self.cells.reshape(len(self.rows)))[0]
        codes, texts = self._distinct()
        return pd.factorize(pd.factorize(np.array(texts, object))[0][codes])[0]

    def numbers(self) -> np.ndarray:
        values = self.cells if self.is_numeric else self._parsed(_SWITCHES)
        if values.dtype.kind == "f" and not -_LARGEST <= values.min() <= values.max() <= _LARGEST:
            advice = "" if self.is_numeric else f" (with a decimal {'point' if self.decimal == '.' else 'comma'})"
            if not self.is_numeric and np.isnan(values).all():
                advice += "; if the column holds categories, list them in dataset.categories"
            self.refuse(_in_any(~(abs(values) <= _LARGEST)), f"is not a finite number{advice}")
        return values

    def flags(self) -> np.ndarray:
        """An empty cell is a flag that is not set."""
        values = np.nan_to_num(self.cells) if self.is_numeric else self._parsed(_FLAGS | {"": 0.0})
        self.refuse(_in_any((values != 0) & (values != 1)), "is not true, false, 1 or 0")
        return _in_any(values == 1)

    def times(self) -> np.ndarray:
        """Numbers or times. Whether a date has the day or the month first matters only if that changes their order."""
        if self.cells.dtype.kind == "m":
            return replace(self, cells=self.cells / np.timedelta64(1, "s")).numbers()
        if self.is_numeric or (self.cells.dtype.kind != "M" and not np.isnan(self._parsed({})).all()):
            return self.numbers()
        read = partial(pd.to_datetime, np.asarray(self.cells), errors="coerce", utc=True)
        times, advice = read(format="ISO8601"), "a time like 2024-01-31 18:00"
        if times.isna().all():
            with warnings.catch_warnings(action="ignore"):  # that a date shows its order by itself
                times, other = sorted((read(dayfirst=first) for first in (False, True)), key=lambda t: t.isna().sum())
            if not other.hasnans:
                differs = pd.factorize(times, sort=True)[0] != pd.factorize(other, sort=True)[0]
                self.refuse(differs, f"may have the day or the month first; save it as {advice}")
        self.refuse(times.isna(), f"is neither a number nor {advice}")
        return times.to_numpy("datetime64[ns]")

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        """Raise an error for the first of the flagged cells, if there is one."""
        if wrong.any():
            first = np.flatnonzero(wrong)[self.rows[wrong].argmin()]
            problem = "the cell is empty" if self.empty[first] else f"{_shown(self.cells[first])} {cause}"
            others = f" (and {wrong.sum() - 1:,} more)" if wrong.sum() > 1 else ""
            raise AmbiguousError(f"row {self.rows[first]}, column {self.name!r}{others}: {problem}")

    def _distinct(self) -> tuple[np.ndarray, list[str]]:
        """Text is worked on once for each different value. The last text, for code -1, is that of empty cells."""
        codes, values = pd.factorize(self.cells)
        return codes, [*map(_as_text, values.tolist()), ""]

    def _parsed(self, words: dict[str, float]) -> np.ndarray:
        codes, texts = self._distinct()
        plain = pd.Series([words.get(text, self._plain(text)) for text in texts], dtype=object)
        return pd.to_numeric(plain, errors="coerce").to_numpy(np.float64)[codes]

    def _plain(self, text: str) -> str:
        """Undo a spreadsheet's formatting: its minus sign, groups of thousands and decimal comma."""
        text = text.replace("\u2212", "-")
        if _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(rf"[^-\d{self.decimal}]", "", text)
        return text if self.decimal == "." else text.replace(".", "?").replace(",", ".")


def cells_of(series: pd.Series) -> Any:
    """Text is held as codes, which are quick to sort and to compare."""
    if series.dtype.kind != "O":
        return series.to_numpy()
    return pd.Categorical.from_codes(*pd.factorize(series))


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else folded(value)


def _shown(cell: object) -> str:
    return repr(cell[:60]) if type(cell) is str else str(cell)[:60]


def _in_any(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
