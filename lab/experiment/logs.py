"""Log files, and getting a worker's messages to the terminal."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from lab.experiment.plan import LogLine
from lab.runtime.executors.base import Link
from lab.util.paths import Prepath

FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _LogFile(logging.FileHandler):
    """A full disk is reported by whatever fails to save, not once for each line of the log."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _Forwarder(logging.Handler):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.report(LogLine(record.name, record.levelno, record.getMessage()))


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("lab")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def logging_to_file(prepath: Prepath, debug: bool, link: Link | None = None) -> Iterator[None]:
    """Append the lab's messages to the unit's log file; with a `link`, send them to the other end of it too."""
    logger = logging.getLogger("lab")
    path = prepath.file(".log", "log")
    path.parent.mkdir(parents=True, exist_ok=True)
    file = _LogFile(path, encoding="utf-8")
    file.setFormatter(logging.Formatter(FORMAT))
    with ExitStack() as stack:
        stack.callback(file.close)
        if link:
            stack.enter_context(_attached(_Forwarder(link)))
        elif not logger.hasHandlers() and logging.lastResort:
            stack.enter_context(_attached(logging.lastResort))  # having a file must not hide warnings from a script
        stack.enter_context(_attached(file))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.DEBUG if debug else logging.INFO))
        yield
