"""A TFRecord's outer layers: optional compression, then each record's length and two checksums."""

import contextlib
import gzip
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import google_crc32c

from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError

HEADER_BYTES = 12
FOOTER_BYTES = 4
PIECE_BYTES = 2**20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payloads: Iterable[bytes]) -> bytes:
    headers: dict[int, bytes] = {}
    parts: list[bytes] = []
    for payload in payloads:
        if (header := headers.get(len(payload))) is None:
            length = struct.pack("<Q", len(payload))
            header = headers[len(payload)] = length + masked_crc(length)
        parts += header, payload, masked_crc(payload)
    return b"".join(parts)


def is_tfrecord(head: bytes) -> bool:
    """Whether a file that starts so is a TFRecord, compressed or not."""
    with contextlib.suppress(zlib.error):
        return _has_header(head) or _has_header(zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, HEADER_BYTES))
    return False


def read_pieces(uri: Uri, size: int = PIECE_BYTES) -> Iterator[bytes]:
    """The framed stream, decompressed if need be, in pieces of at most `size` bytes."""
    with uri.open() as file:
        piece = file.read(size)
        if _is_compressed(piece):
            yield from _inflate(piece, file, size)
            return
        while piece:
            yield piece
            piece = file.read(size)


def first_record(uri: Uri, limit: int) -> bytes | None:
    """The first record, verified, or None if the file is empty. It needs no compiled code."""
    content, end = bytearray(), HEADER_BYTES
    for piece in read_pieces(uri, 2**16):
        content += piece
        if len(content) < HEADER_BYTES:
            continue
        if not _has_header(bytes(content[:HEADER_BYTES])):
            raise DamagedFileError("record 0 has a length that fails its checksum")
        if (length := int.from_bytes(content[:8], "little")) > limit:
            raise DamagedFileError(f"record 0 claims {length} bytes, over the limit of {limit}")
        if len(content) >= (end := HEADER_BYTES + length) + FOOTER_BYTES:
            break
    if not content:
        return None
    if len(content) < end + FOOTER_BYTES:
        raise DamagedFileError("the file is cut off inside record 0")
    payload = bytes(content[HEADER_BYTES:end])
    if masked_crc(payload) != content[end : end + FOOTER_BYTES]:
        raise DamagedFileError("record 0 fails its checksum")
    return payload


def create(path: Path, compress: bool) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile(path, "wb", compresslevel=6, mtime=0) if compress else path.open("wb")


def _has_header(content: bytes) -> bool:
    return masked_crc(content[:8]) == content[8:HEADER_BYTES]


def _is_compressed(head: bytes) -> bool:
    """A plain record's length can look like either mark, so its checksum is asked first."""
    if _has_header(head):
        return False
    return head.startswith(b"\x1f\x8b\x08") or (head.startswith(b"\x78") and is_tfrecord(head))


def _inflate(compressed: bytes, file: IO[bytes], size: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    while True:
        try:
            piece = inflater.decompress(compressed, size)
        except zlib.error as error:
            raise DamagedFileError(f"the compressed stream is corrupt ({error})") from None
        if piece:
            yield piece
        compressed = (inflater.unused_data if inflater.eof else inflater.unconsumed_tail) or file.read(size)
        if inflater.eof:
            if not compressed:
                return
            inflater = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip files can be joined end to end
        elif not (piece or compressed):
            raise DamagedFileError("the compressed stream is cut off")
