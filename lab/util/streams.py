"""Output whose reader may leave, as `head` does, without that ending the work."""

import errno
import io
import sys
from typing import Any, TextIO


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is how Windows says it
                raise
            return len(data)


def open_output(descriptor: int, encoding: str) -> TextIO:
    """Write to a descriptor, dropping what nobody reads any more and escaping what the encoding lacks."""
    pipe = io.BufferedWriter(_Pipe(descriptor, "w", closefd=False))
    return io.TextIOWrapper(pipe, encoding, errors="backslashreplace", line_buffering=True)


def outlive_readers() -> None:
    """Make this process's standard output and error such streams, unless they are terminals."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and not stream.isatty():
            setattr(sys, name, open_output(stream.fileno(), stream.encoding))
