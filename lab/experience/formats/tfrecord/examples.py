"""tf.train.Example records as columns: read a block at a time, and written from arrays."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from lab.experience.formats import jpeg
from lab.experience.formats.source import Fault
from lab.experience.formats.tfrecord import framing, wire
from lab.experience.schema import Field
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError

Block = dict[str, np.ndarray]  # consecutive sound records: a column for each feature
BYTES, FLOATS, INTEGERS = 1, 2, 3
BLOCK_BYTES = 2**20
MAX_BLOCK_ROWS = 8192
MAX_FAULTS_IN_A_ROW = 1000


def kind_of(dtype: str) -> int:
    return {"float32": FLOATS, "int64": INTEGERS}.get(dtype, BYTES)


def describe(record: bytes) -> dict[str, tuple[int, int]]:
    """Each feature's kind and number of values."""
    features = {}
    for entry in map(wire.decode, wire.decode(wire.last(wire.decode(record), 1))[1]):
        feature = wire.decode(wire.last(entry, 2))
        kind = next(iter(feature), FLOATS)
        values = wire.decode(wire.last(feature, kind))[1]
        size = (
            len(b"".join(values)) // 4 if kind == FLOATS else len(wire.integers(values) if kind == INTEGERS else values)
        )
        features[wire.last(entry, 1).decode()] = kind, size
    return features


def encode(columns: Mapping[str, np.ndarray | list[bytes]]) -> bytes:
    """Framed records, one for each row. A list holds each row's bytes ready made."""
    entries = [_entries(name, column) for name, column in columns.items()]
    bodies = map(b"".join, zip(*entries, strict=True))
    return framing.frame(_example_start(len(body)) + body for body in bodies)


def _entries(name: str, column: np.ndarray | list[bytes]) -> list[bytes]:
    if isinstance(column, list):
        return [_entry_start(name, BYTES, len(content)) + content for content in column]
    kind, rows = kind_of(column.dtype.name), column.reshape(len(column), -1)
    if kind == INTEGERS:
        contents = [b"".join(map(_varint, row)) for row in rows.tolist()]
        return [_entry_start(name, kind, len(content)) + content for content in contents]
    content, size = rows.astype(rows.dtype.newbyteorder("<"), copy=False).tobytes(), rows[0].nbytes
    start = _entry_start(name, kind, size)
    return [start + content[row * size : (row + 1) * size] for row in range(len(rows))]


_varint = functools.lru_cache(1024)(wire.varint)


@functools.lru_cache(1024)
def _example_start(size: int) -> bytes:
    return b"\x0a" + wire.varint(size)


@functools.lru_cache(1024)
def _entry_start(name: str, kind: int, size: int) -> bytes:
    """All of a map entry but the values at its end."""
    feature = wire.field(kind, wire.field(1, bytes(size)))
    entry = wire.field(1, wire.field(1, name.encode()) + wire.field(2, feature))
    return entry[: len(entry) - size]


class BlockReader:
    """Yields blocks of verified records, and a fault for each damaged one. It finds its way past a bad length."""

    def __init__(self, uri: Uri, fields: Mapping[str, Field], max_record_bytes: int) -> None:
        from lab.experience.formats.tfrecord import kernels

        self._kernels, self._uri, self._fields, self._limit = kernels, uri, fields, max_record_bytes
        row_bytes = sum(field.nbytes for field in fields.values())
        self._rows = min(MAX_BLOCK_ROWS, 1 + BLOCK_BYTES // (1 + row_bytes + 16 * len(fields)))
        names = [name.encode() for name in fields]
        self._names = np.frombuffer(b"".join(names), np.uint8)
        self._layout = np.zeros((len(fields), 6), np.int64)
        for row, name, field in zip(self._layout, names, fields.values(), strict=True):
            row[kernels.NAME_SIZE], row[kernels.KIND] = len(name), kind_of(field.dtype)
            row[kernels.ROW_BYTES] = field.nbytes
            row[kernels.MAY_BE_JPEG] = field.dtype == "uint8" and len(field.shape) == 3
        self._layout[1:, kernels.NAME_START] = np.cumsum(self._layout[:-1, kernels.NAME_SIZE])
        self.position = 0  # records passed, damaged ones included

    def __iter__(self) -> Iterator[Block | Fault]:
        in_a_row = 0
        try:
            for item in self._walk():
                yield item
                in_a_row = in_a_row + 1 if isinstance(item, Fault) else 0
                if in_a_row == MAX_FAULTS_IN_A_ROW:
                    raise DamagedFileError(f"{in_a_row} records in a row are damaged, so the rest is not read")
        except DamagedFileError as error:
            yield self._fault(self.position, str(error))

    def _walk(self) -> Iterator[Block | Fault]:
        kernels, rest = self._kernels, b""
        skipped = None  # bytes searched since a damaged length
        for piece in framing.read_pieces(self._uri):
            content, at = rest + piece, 0
            data = np.frombuffer(content, np.uint8)
            while len(data) - at >= framing.HEADER_BYTES:
                if skipped is not None:
                    found = kernels.find_header(data, at)
                    skipped, at = skipped + found - at, found
                    if skipped > self._limit:
                        raise DamagedFileError(f"no record starts in the next {self._limit} bytes")
                    skipped = skipped if len(data) - at < framing.HEADER_BYTES else None
                records = np.empty((self._rows, 4), np.int64)
                count, at, reason = kernels.scan(data, at, self._limit, records)
                yield from self._parse(data, records[:count])
                if reason != kernels.MORE:
                    claim = f"it claims {int.from_bytes(content[at : at + 8], 'little')} bytes, over --max-record-bytes"
                    yield self._fault(
                        self.position, claim if reason == kernels.TOO_LONG else "its length fails its checksum"
                    )
                    self.position, at, skipped = self.position + 1, at + 1, 0
                elif count < self._rows:
                    break
            rest = content[at:]
        if rest and skipped is None:
            raise DamagedFileError("the file is cut off inside this record")

    def _parse(self, data: np.ndarray, records: np.ndarray) -> Iterator[Block | Fault]:
        kernels, count = self._kernels, len(records)
        sizes = (self._layout[:, kernels.ROW_BYTES] * count + 7) // 8 * 8  # so that every column is aligned
        offsets = self._layout[:, kernels.OFFSET] = np.cumsum(sizes) - sizes
        out, spans = np.empty(sizes.sum(), np.uint8), np.full((count, len(sizes), 2), -1, np.int64)
        kernels.parse(data, records, self._names, self._layout, out, spans)
        block = {
            name: out[offset : offset + count * field.nbytes].view(field.dtype).reshape(count, *field.shape)
            for (name, field), offset in zip(self._fields.items(), offsets.tolist(), strict=True)
        }
        problems = {row: self._explain(*records[row, 2:]) for row in np.flatnonzero(records[:, 2]).tolist()}
        if self._layout[:, kernels.MAY_BE_JPEG].any():
            self._decode_jpegs(data, spans, block, problems)
        start, first = 0, self.position
        for row in [*sorted(problems), count]:
            if row > start:
                self.position = first + row
                yield {name: column[start:row] for name, column in block.items()}
            if row < count:
                self.position = first + row + 1
                yield self._fault(first + row, problems[row])
            start = row + 1

    def _decode_jpegs(self, data: np.ndarray, spans: np.ndarray, block: Block, problems: dict[int, str]) -> None:
        names = list(block)
        for row, column in np.argwhere(spans[..., 0] >= 0).tolist():
            if row not in problems:
                pictures, (start, stop) = block[names[column]], spans[row, column]
                try:
                    pictures[row] = jpeg.decode(data[start:stop].tobytes(), pictures.shape[1:])
                except DamagedFileError as error:
                    problems[row] = f"in {names[column]!r}, {error}"

    def _explain(self, problem: int, column: int) -> str:
        if problem == self._kernels.BAD_CHECKSUM:
            return "it fails its checksum"
        if problem == self._kernels.MALFORMED:
            return "it is not a well-formed Example"
        name, field = list(self._fields.items())[column]
        return f"it lacks the feature {name!r}" if problem == self._kernels.MISSING else f"{name!r} is not {field}"

    def _fault(self, record: int, message: str) -> Fault:
        return Fault(str(self._uri), record, message)


class PayloadReader(BlockReader):
    """Yields verified records without parsing them: each block's one column, `payloads`, holds bytes."""

    def _parse(self, data: np.ndarray, records: np.ndarray) -> Iterator[Block | Fault]:
        for start, stop, problem, _ in records.tolist():
            if problem:
                yield self._fault(self.position, self._explain(problem, 0))
            else:
                yield {"payloads": np.array([data[start:stop].tobytes()], dtype=object)}
            self.position += 1
