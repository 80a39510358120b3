"""The part of a traceback that is about the user's own code."""

import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.util.errors import LabError

_FRAME = re.compile(r'^( *)File "(?P<file>.+)", line \d+.*(?:\n\1  .*)*', re.MULTILINE)
_MOST_FRAMES = 8
_NOT_THE_USERS = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def is_users(file: str) -> bool:
    """Tell whether a file belongs neither to the lab, nor to Python, nor to an installed package."""
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not (file.startswith("<frozen") or installed or any(map(path.is_relative_to, _NOT_THE_USERS)))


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
