"""The protobuf wire format, as far as Examples and sidecars need it."""

from collections import defaultdict

from lab.util.errors import DamagedFileError

Message = dict[int, list]  # each field number's values: ints for varints, bytes for the rest
_FIXED_SIZES = {1: 8, 5: 4}


def decode(content: bytes) -> Message:
    if not isinstance(content, bytes):
        raise DamagedFileError("a message is malformed")
    message: Message = defaultdict(list)
    position = 0
    while position < len(content):
        tag, position = _read_varint(content, position)
        kind = tag & 7
        if kind not in (0, 2, *_FIXED_SIZES):
            raise DamagedFileError("a message is malformed")
        value, position = (_FIXED_SIZES[kind], position) if kind in _FIXED_SIZES else _read_varint(content, position)
        if kind == 0:
            message[tag >> 3].append(value)
            continue
        if position + value > len(content):
            raise DamagedFileError("a message is cut off")
        message[tag >> 3].append(content[position : position + value])
        position += value
    return message


def last(message: Message, number: int) -> bytes:
    """A field that is not repeated: the last value counts, and an absent one is empty."""
    return message[number][-1] if message.get(number) else b""


def integers(values: list) -> list[int]:
    """A repeated field of signed varints, packed or not."""
    numbers = []
    for value in values:
        position = 0
        while isinstance(value, bytes) and position < len(value):
            number, position = _read_varint(value, position)
            numbers.append(number)
        if isinstance(value, int):
            numbers.append(value)
    return [(number + 2**63) % 2**64 - 2**63 for number in numbers]


def varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def number_field(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content


def _read_varint(content: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise DamagedFileError("a message is cut off inside a number")
