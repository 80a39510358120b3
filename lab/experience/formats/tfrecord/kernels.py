"""The compiled loops that find records, verify them and copy their features into columns.

They are all in this one file because Numba's cache only notices changes to a function's own file.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from lab.util.paths import cache_folder

BYTES, FLOATS, INTEGERS = 1, 2, 3  # a Feature's field numbers
SOUND, BAD_CHECKSUM, MALFORMED, MISSING, WRONG_KIND, WRONG_SIZE = range(6)  # what can be wrong with a record
MORE, BAD_LENGTH, TOO_LONG = range(3)  # why a scan stops
NAME_START, NAME_SIZE, KIND, ROW_BYTES, OFFSET, MAY_BE_JPEG = range(6)  # the columns of a layout table
_NO_ALLOCATION: dict[str, Any] = {"_nrt": False}  # spares the counting of references to arrays


def _compile(function: Callable[..., Any]) -> Any:
    """The cache is the user's, as the package may be read-only. The input is not trusted, so bounds are checked."""
    config: Any = numba.config
    users_choice, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder() / "tfrecord")
    try:
        return numba.njit(function, cache=True, nogil=True, boundscheck=True, **_NO_ALLOCATION)
    finally:
        config.CACHE_DIR = users_choice


_INNER: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True} | _NO_ALLOCATION
_inline = numba.njit(boundscheck=True, **_INNER)
_unchecked = numba.njit(boundscheck=False, **_INNER)  # for whole spans, which the caller has checked once


def _crc_tables() -> np.ndarray:
    """CRC-32C, eight bytes at a time. A call to a library for each record would cost more than parsing it."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, table >> 1 ^ np.uint32(0x82F63B78), table >> 1)
    tables = [table]
    for _ in range(7):
        tables.append(tables[-1] >> 8 ^ table[tables[-1] & 0xFF])
    return np.array(tables, dtype=np.uint32)


_CRC = _crc_tables()


@_unchecked
def _word(data: np.ndarray, at: int) -> Any:
    """Unsigned indices spare the test for negative ones, so that the four loads can become one."""
    word: Any = 0
    for byte in range(4):
        word |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return word


@_unchecked
def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    difference = 0
    for index in range(min(len(first), len(second))):
        difference |= first[index] ^ second[index]
    return difference == 0


@_unchecked
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(min(len(source), len(target))):
        target[index] = source[index]


@_unchecked
def _is_sound(data: np.ndarray, start: int, stop: int) -> bool:
    """Whether the masked checksum at `stop` fits the bytes before it."""
    crc: Any = 0xFFFFFFFF
    while start + 8 <= stop:
        low, high = crc ^ _word(data, start), _word(data, start + 4)
        crc = 0
        for byte in range(4):
            crc ^= np.int64(_CRC[7 - byte, low >> 8 * byte & 0xFF] ^ _CRC[3 - byte, high >> 8 * byte & 0xFF])
        start += 8
    for at in range(start, stop):
        crc = np.int64(_CRC[0, (crc ^ data[at]) & 0xFF]) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF == _word(data, stop)


@_compile
def scan(data: np.ndarray, at: int, limit: int, records: np.ndarray) -> tuple[int, int, int]:
    """Fill rows of (start, stop, problem, feature). Return their number, the next position, and why it stopped."""
    count = 0
    while count < len(records) and at + 12 <= len(data):
        if not _is_sound(data, at, at + 8):
            return count, at, BAD_LENGTH
        length = _word(data, at)
        if _word(data, at + 4) or length > limit:
            return count, at, TOO_LONG
        stop = at + 12 + length
        if stop + 4 > len(data):
            break
        records[count, 0], records[count, 1] = at + 12, stop
        records[count, 2] = SOUND if _is_sound(data, at + 12, stop) else BAD_CHECKSUM
        count, at = count + 1, stop + 4
    return count, at, MORE


@_compile
def find_header(data: np.ndarray, at: int) -> int:
    """The next position at which a sound header starts, or at which too few bytes are left to tell."""
    while at + 12 <= len(data) and (_word(data, at + 4) or not _word(data, at + 8) or not _is_sound(data, at, at + 8)):
        at += 1
    return at


@_inline
def _varint(data: np.ndarray, at: int, stop: int) -> tuple[Any, int]:
    """The value and the next position, which is past `stop` if the number is malformed."""
    if at < stop and data[np.uint64(at)] < 0x80:
        return np.int64(data[np.uint64(at)]), at + 1
    value: Any = 0
    shift = 0
    while at < stop and shift < 70:
        value |= (np.int64(data[at]) & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at
    return 0, stop + 1


@_inline
def _field(data: np.ndarray, at: int, stop: int) -> tuple[int, int, int]:
    """A field's tag and the span of its content. The tag is negative if the field is malformed."""
    tag, start = _varint(data, at, stop)
    kind = tag & 7
    if kind == 2:
        size, start = _varint(data, start, stop)
    elif kind == 0:
        size = _varint(data, start, stop)[1] - start
    else:
        size = 8 if kind == 1 else 4 if kind == 5 else -1
    if size < 0 or size > stop - start:
        return -1, stop, stop
    return tag, start, start + size


@_inline
def _copy_values(data: np.ndarray, at: int, stop: int, kind: int, out: np.ndarray, to: int, size: int) -> int:
    """Copy a list's values, packed or not, into `size` bytes of `out`."""
    end = to + size
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag < 0:
            return MALFORMED
        if tag >> 3 == 1 and kind != INTEGERS:
            if at - start > end - to:
                return WRONG_SIZE
            _copy(data[start:at], out[to:end])
            to += at - start
        while tag >> 3 == 1 and kind == INTEGERS and start < at:
            value, start = _varint(data, start, at)
            if start > at or to == end:
                return MALFORMED if start > at else WRONG_SIZE
            for byte in range(8):
                out[to + byte] = value >> 8 * byte & 0xFF
            to += 8
    return SOUND if to == end else WRONG_SIZE


@_inline
def _find_column(data: np.ndarray, start: int, stop: int, names: np.ndarray, layout: np.ndarray) -> int:
    for column in range(len(layout)):
        first, size = layout[column, NAME_START], layout[column, NAME_SIZE]
        if size == stop - start and _equal(data[start:stop], names[first : first + size]):
            return column
    return -1


@_inline
def _locate(data: np.ndarray, at: int, stop: int, names: np.ndarray, layout: np.ndarray, spans: np.ndarray) -> bool:
    """Note where each wanted Feature lies in an Example. Return whether the Example is well formed."""
    while at < stop:
        tag, entry, at = _field(data, at, stop)
        while tag == 0x0A and entry < at:
            entry_tag, part, entry = _field(data, entry, at)
            name_start = name_stop = value_start = value_stop = part
            while entry_tag == 0x0A and part < entry:
                part_tag, start, part = _field(data, part, entry)
                if part_tag == 0x0A:
                    name_start, name_stop = start, part
                elif part_tag == 0x12:
                    value_start, value_stop = start, part
                elif part_tag < 0:
                    return False
            if entry_tag < 0:
                return False
            column = _find_column(data, name_start, name_stop, names, layout)
            if entry_tag == 0x0A and column >= 0:
                spans[column, 0], spans[column, 1] = value_start, value_stop
        if tag < 0:
            return False
    return True


@_inline
def _read_feature(data: np.ndarray, span: np.ndarray, column: np.ndarray, out: np.ndarray, row: int) -> int:
    """Copy one Feature to its row. Afterwards `span` is that of a JPEG to be decoded, or negative."""
    at, stop = span[0], span[1]
    span[0] = -1
    if at < 0:
        return MISSING
    if at == stop:
        return SOUND if column[ROW_BYTES] == 0 else WRONG_SIZE
    tag, start, stop = _field(data, at, stop)
    if tag != (column[KIND] << 3 | 2):
        return MALFORMED if tag < 0 else WRONG_KIND
    if column[MAY_BE_JPEG]:
        _, first, last = _field(data, start, stop)
        # Raw pixels can start like a JPEG, and a JPEG can have their size; neither goes as far as its JFIF mark.
        is_marked = last - first >= 10 and _word(data, first) & 0xFFFFFF == 0xFFD8FF
        if is_marked and (last - first != column[ROW_BYTES] or _word(data, first + 6) == 0x4649464A):
            span[0], span[1] = first, last
            return SOUND
    to = column[OFFSET] + row * column[ROW_BYTES]
    return _copy_values(data, start, stop, column[KIND], out, to, column[ROW_BYTES])


@_compile
def parse(
    data: np.ndarray, records: np.ndarray, names: np.ndarray, layout: np.ndarray, out: np.ndarray, spans: np.ndarray
) -> None:
    """Copy the sound records' features into `out`, and mark the records that do not fit the layout."""
    for row in range(len(records)):
        if records[row, 2] == SOUND and not _locate(data, records[row, 0], records[row, 1], names, layout, spans[row]):
            records[row, 2] = MALFORMED
        for column in range(len(layout)):
            if records[row, 2] == SOUND:
                records[row, 2] = _read_feature(data, spans[row, column], layout[column], out, row)
                records[row, 3] = column
