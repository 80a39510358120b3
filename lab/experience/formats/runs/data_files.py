"""A run's .data files: for each step, a line with a time stamp, a colon and numbers."""

import re

import numpy as np

from lab.util.errors import DamagedFileError
from lab.util.files import decode_text

_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)
_WORDS = {"true": 1.0, "false": 0.0}


def parse(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The stamps, and a row of float32 values for each. Empty lines and lines that start with # are skipped."""
    stamps: list[float] = []
    rows: list[list[float]] = []
    for lineno, line in enumerate(decode_text(content).replace("\u2212", "-").rstrip("\x1a").split("\n"), 1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        stamp, colon, values = line.partition(":")
        if not (colon and values):
            raise DamagedFileError(f"line {lineno} is {line[:40]!r}, not a time stamp, a colon and numbers")
        stamps.append(_number(lineno, stamp.strip()))
        rows.append([_number(lineno, word) for word in values.split()])
        if len(rows[-1]) != len(rows[0]):
            raise DamagedFileError(f"line {lineno} has {len(rows[-1])} numbers, and the first line has {len(rows[0])}")
    times = np.array(stamps)
    whole = all(stamp.is_integer() and abs(stamp) < 2**63 for stamp in stamps)
    with np.errstate(over="ignore"):
        return times.astype(np.int64) if whole else times, np.array(rows or np.empty((0, 1)), dtype=np.float32)


def render(stamps: np.ndarray, values: np.ndarray) -> str:
    """Each number in the fewest digits that give it back exactly."""
    rows = values.reshape(len(values), -1)
    words = (rows.astype(np.uint8) if rows.dtype == bool else rows).astype(str)
    return "".join(f"{stamp} : {' '.join(row)}\n" for stamp, row in zip(stamps.tolist(), words.tolist(), strict=True))


def _number(lineno: int, word: str) -> float:
    if _NUMBER.fullmatch(word):
        return float(word)
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    advice = "; use a point for decimals and spaces between numbers" if "," in word or ";" in word else ""
    raise DamagedFileError(f"line {lineno} has {word[:40]!r}, which is not a number{advice}")
