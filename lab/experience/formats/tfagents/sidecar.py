"""TF-Agents' .spec sidecar: one StructuredValue message that gives each record's nesting, shapes and dtypes."""

from dataclasses import dataclass

import numpy as np

from lab.experience.formats.tfrecord import framing, wire
from lab.experience.schema import Field
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError
from lab.util.trees import MAX_DEPTH, Tree

MAX_BYTES = 2**22
DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 17: "uint16", 19: "float16",
}  # fmt: skip
_CODES = {name: code for code, name in DTYPES.items()}
NONE, TENSOR, BOUNDED, LIST, TUPLE, DICT, NAMED_TUPLE = 1, 33, 35, 51, 52, 53, 54


@dataclass(frozen=True)
class TensorSpec:
    field: Field
    bounds: tuple[np.ndarray, np.ndarray] | None = None


class Named(dict):
    """A named tuple. TF-Agents loads one by position, so its order matters."""

    def __init__(self, type_name: str, /, **fields: Tree) -> None:
        super().__init__(fields)
        self.type_name = type_name


def read(uri: Uri) -> Tree:
    """A tree of tensor specs. Lists become tuples, and named tuples dicts."""
    try:
        if (content := framing.first_record(uri, MAX_BYTES)) is None:
            raise DamagedFileError("it is empty")
        return decode(content)
    except (DamagedFileError, AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise DamagedFileError(f"its sidecar {uri.name} cannot be read: {error}") from None


def decode(content: bytes, depth: int = 0) -> Tree:
    if depth > MAX_DEPTH:
        raise DamagedFileError(f"it is nested more than {MAX_DEPTH} deep")
    message = wire.decode(content)
    if len(message) != 1 or (kind := next(iter(message))) not in (NONE, TENSOR, BOUNDED, *range(LIST, NAMED_TUPLE + 1)):
        raise DamagedFileError("it holds something other than tensor specs")
    body = wire.decode(wire.last(message, kind))
    if kind in (TENSOR, BOUNDED):
        return _decode_spec(body, kind == BOUNDED)
    if kind in (NONE, LIST, TUPLE):
        return tuple(decode(item, depth + 1) for item in body[1])
    pairs = map(wire.decode, body[1 if kind == DICT else 2])
    return {wire.last(pair, 1).decode(): decode(wire.last(pair, 2), depth + 1) for pair in pairs}


def encode(tree: Tree) -> bytes:
    if isinstance(tree, tuple):
        return wire.field(TUPLE, b"".join(wire.field(1, encode(item)) for item in tree))
    if not isinstance(tree, dict):
        return _encode_spec(tree)
    pairs = [wire.field(1, key.encode()) + wire.field(2, encode(value)) for key, value in tree.items()]
    if isinstance(tree, Named):
        name = wire.field(1, tree.type_name.encode())
        return wire.field(NAMED_TUPLE, name + b"".join(wire.field(2, pair) for pair in pairs))
    return wire.field(DICT, b"".join(wire.field(1, pair) for pair in pairs))


def _decode_spec(body: wire.Message, bounded: bool) -> TensorSpec:
    if (code := wire.last(body, 3)) not in DTYPES:
        raise DamagedFileError(f"it names the data type {code or 0!r}, which TF-Agents cannot write")
    field = Field(_decode_shape(wire.last(body, 2)), DTYPES[int(code)])
    if not bounded:
        return TensorSpec(field)
    low, high = (_decode_tensor(wire.last(body, number), field.dtype) for number in (4, 5))
    return TensorSpec(field, (low, high))


def _decode_shape(content: bytes) -> tuple[int, ...]:
    message = wire.decode(content)
    shape = tuple((wire.integers(wire.decode(side)[1]) or [0])[-1] for side in message[2])
    if any(message[3]) or len(shape) > MAX_DEPTH or any(side < 0 for side in shape):
        raise DamagedFileError("it has a shape that is not fully known")
    return shape


def _decode_tensor(content: bytes, dtype: str) -> np.ndarray:
    message = wire.decode(content)
    if raw := b"".join(message[4] + message[5] + message[6]):
        values = np.frombuffer(raw, dtype)
    elif dtype == "float16":
        values = np.array(wire.integers(message[13]), np.uint16).view(dtype)
    else:
        values = np.array(wire.integers(message[7] + message[10]), dtype)
    if values.size <= 1:  # one value stands for all, and none for zero
        return values.sum(dtype=dtype)
    return values.reshape(_decode_shape(wire.last(message, 2)))


def _encode_spec(spec: TensorSpec) -> bytes:
    code = _CODES[spec.field.dtype]
    body = wire.field(2, _encode_shape(spec.field.shape)) + wire.number_field(3, code)
    if spec.bounds is None:
        return wire.field(TENSOR, body)
    for number, bound in zip((4, 5), spec.bounds, strict=True):
        bound = np.asarray(bound, spec.field.dtype)
        bound = bound.flat[0] if (bound == bound.flat[0]).all() else bound
        tensor = wire.number_field(1, code) + wire.field(2, _encode_shape(bound.shape)) + wire.field(4, bound.tobytes())
        body += wire.field(number, tensor)
    return wire.field(BOUNDED, body)


def _encode_shape(shape: tuple[int, ...]) -> bytes:
    return b"".join(wire.field(2, wire.number_field(1, side)) for side in shape)
