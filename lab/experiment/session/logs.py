"""Log files, and getting a worker's messages to the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lab.experiment.session.plan import LogLine
from lab.results import layout
from lab.runtime.executors.base import Link
from lab.util.paths import Prepath

FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
DETAIL = logging.INFO - 1  # for log files; on a terminal, the progress display says the same
logging.addLevelName(DETAIL, "DETAIL")


class _LogFile(logging.FileHandler):
    """A full disk is reported by whatever fails to save, not once for each line of the log."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _Forwarder(logging.Handler):
    def __init__(self, link: Link, level: int) -> None:
        super().__init__(level)
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.report(LogLine(record.name, record.levelno, record.getMessage()))


class _ToRoot(logging.Handler):
    """Stands in for propagation, so that a caller's own logging gets no more than it did without a log file."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger().handle(record)


@contextmanager
def logging_to_file(prepath: Prepath, debug: bool = False, link: Link | None = None) -> Iterator[None]:
    """Append the lab's messages to the unit's log file; with a `link`, send them to the other end of it too."""
    logger = logging.getLogger("lab")
    path = layout.log(prepath)
    path.parent.mkdir(parents=True, exist_ok=True)
    file = _LogFile(path, encoding="utf-8")
    file.setFormatter(logging.Formatter(FORMAT))
    handlers: list[logging.Handler] = [file]
    if link:
        handlers.append(_Forwarder(link, logging.DEBUG if debug else logging.INFO))
    elif logger.propagate:
        handlers.append(_ToRoot(logger.getEffectiveLevel()))
    level, propagate = logger.level, logger.propagate
    logger.setLevel(min(logger.getEffectiveLevel(), logging.DEBUG if debug else DETAIL))
    logger.propagate = False
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        file.close()
