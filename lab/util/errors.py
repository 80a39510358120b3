"""The errors that the lab raises on purpose. The command line shows them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class LabError(Exception):
    """Work that was rightly asked for could not be done (exit status 1)."""


class InputError(LabError, ValueError):
    """A spec, option or path is wrong (exit status 2). The message says what was found and what would be right."""


class DamagedFileError(LabError):
    """A stored file is cut off, corrupt or not what its name claims."""


class NotFiniteError(LabError):
    """A NaN or an infinity reached training."""


@contextmanager
def naming(source: object, kind: type[LabError] = InputError) -> Iterator[None]:
    """Start the message of an error of this kind with where it was found."""
    try:
        yield
    except kind as error:
        raise kind(f"{source}: {error}") from None
