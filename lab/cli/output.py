"""The two streams: a command's result on standard output, and everything else on standard error."""

import json
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple, TextIO

from lab.runtime.signals import handling
from lab.util.errors import InputError, LabError
from lab.util.files import to_strict_json

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_REMEMBERED_MESSAGES = 1_000
# Messages quote users' text, which must not be able to steer a terminal.
_VISIBLE = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


class Output(NamedTuple):
    data: dict[str, Any]  # for --json
    text: str
    status: int = 0


def error_output(error: BaseException) -> Output:
    if isinstance(error, KeyboardInterrupt):
        message, status = "interrupted", INTERRUPTED
    elif isinstance(error, UnicodeEncodeError):
        message, status = f"{error.object[:200]!r} cannot be written in {error.encoding}", BAD_INPUT
    else:
        message, status = str(error), BAD_INPUT if isinstance(error, InputError) else FAILED
    if sys.getfilesystemencoding() != "utf-8" and (isinstance(error, UnicodeError) or "\\udc" in ascii(message)):
        message += "; use a UTF-8 locale, or set PYTHONUTF8=1"  # the second is a name that could not be decoded
    return Output({"error": message}, "", status)


def report_error(error: BaseException) -> Output:
    """Say what went wrong, without a traceback."""
    output = error_output(error)
    print(printable(f"error: {output.data['error']}"), file=sys.stderr)
    return output


def respond(command: Callable[[], Output], as_json: bool, out: TextIO) -> int:
    """Carry out a command, write its output or what went wrong, and return the exit status."""
    with _verdict_last():
        try:
            with handling([signal.SIGINT, signal.SIGTERM], signal.default_int_handler):
                output = command()
        except (LabError, OSError, UnicodeEncodeError, KeyboardInterrupt) as error:  # these need no traceback
            output = report_error(error)
        if as_json:
            print(json.dumps(to_strict_json(output.data), default=str, allow_nan=False), file=out, flush=True)
        elif output.text:
            print(printable(output.text), file=out, flush=True)
    return output.status


@contextmanager
def _verdict_last() -> Iterator[None]:
    """Hold back what `check` finds, which the long spec on standard output would push off the screen."""
    logger, held = logging.getLogger("lab.verdict"), BufferingHandler(sys.maxsize)
    logger.addHandler(held)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(held)
        logger.propagate = True
    for record in held.buffer:
        _say(record, record.getMessage())


def _say(record: logging.LogRecord, text: str) -> None:
    label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
    print(printable(label + text), file=sys.stderr)  # looked up each time: a live display swaps the stream


def printable(text: str) -> str:
    return text.translate(_VISIBLE)


class _Terminal(logging.Handler):
    """Says each thing once, though every session of a search may log it. Tracebacks are for debugging and log files."""

    def __init__(self, level: str) -> None:
        super().__init__(level)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if self.level <= logging.DEBUG else record.getMessage()
        if text in self._said:
            return
        if len(self._said) >= _REMEMBERED_MESSAGES:
            self._said.clear()
        self._said.add(text)
        _say(record, text)


@contextmanager
def logging_to_terminal(level: str) -> Iterator[None]:
    logger, handler = logging.getLogger("lab"), _Terminal(level)
    level_before, propagate_before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False  # a user's environment may have set up the root logger, which would repeat it all
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level_before)
        logger.propagate = propagate_before
