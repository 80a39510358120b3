"""The part of a traceback that is about the user's own code."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from lab.util.errors import LabError
from lab.util.sources import is_users

_FRAME = re.compile(r'^( *)File "(?P<file>.+)", line \d+.*(?:\n\1  .*)*', re.MULTILINE)
_MOST_FRAMES = 8


def own_frames(error: BaseException) -> str:
    """Return the user's frames, each after a line break, from the error, its causes, and tracebacks in their notes."""
    text = "".join(traceback.format_exception(error))
    frames = dict.fromkeys(match[0] for match in _FRAME.finditer(text) if is_users(match["file"]))
    return "".join(f"\n{frame}" for frame in list(frames)[-_MOST_FRAMES:])


@contextmanager
def showing_own_frames() -> Iterator[None]:
    """Add the user's frames to the message of a LabError, for work that has no log."""
    try:
        yield
    except LabError as error:
        if (frames := own_frames(error)) not in str(error):
            error.args = (f"{error}{frames}",)
        raise
