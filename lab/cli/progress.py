"""Sessions' progress: live bars on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from lab.cli.output import printable
from lab.util.formatting import format_number

if TYPE_CHECKING:
    import rich.progress

    from lab.experiment.session.plan import Progress

LINE_SECONDS = 10.0
REDRAW_SECONDS = 0.1
FINISHED_BARS = 8  # kept on the screen, of the hundreds that a search may finish


@contextmanager
def show_progress(quiet: bool) -> Iterator[Callable[[Progress], None] | None]:
    if quiet:
        yield None
    elif sys.stderr.isatty():
        display = _live_display()
        try:
            yield Bars(display)
        finally:
            if display.live.is_started:
                display.stop()
    else:
        yield Lines()


def _session(progress: Progress) -> str:
    return printable(f"{getattr(progress, 'run', '')} trial {progress.trial} session {progress.session}".lstrip())


def _label(progress: Progress) -> str:
    stage = "" if progress.stage == "train" else f" {progress.stage}"
    return f"{_session(progress)}{stage}"


def _details(progress: Progress) -> str:
    speed = progress.position / progress.seconds if progress.seconds else 0
    rate = f"{speed:,.0f}" if speed >= 100 else format_number(speed)
    parts = [f"{progress.position:,}/{progress.budget:,} {progress.unit}", f"{rate}/s"]
    if progress.score is not None:
        parts.append(f"return {format_number(progress.score)}")
    if progress.status != "running":
        parts.append(progress.status)
    elif speed:
        parts.append(f"{timedelta(seconds=round(max(progress.budget - progress.position, 0) / speed))} left")
    return "  ".join(parts)


class Lines:
    """A line when a session starts and ends, and every few seconds between."""

    def __init__(self) -> None:
        self._printed_at: dict[str, float] = {}

    def __call__(self, progress: Progress) -> None:
        key, now = _session(progress), time.monotonic()
        if progress.status != "running":
            self._printed_at.pop(key, None)
        elif key in self._printed_at and now - self._printed_at[key] < LINE_SECONDS:
            return
        else:
            self._printed_at[key] = now
        print(f"{_label(progress)}: {_details(progress)}", file=sys.stderr)


def _live_display() -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Display

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[details]}", markup=False),
    )
    # Whatever an environment prints in this process passes through the console, and is only text.
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
    # Redrawn on updates only: a timer's thread would slow a session that trains in this process.
    return Display(*columns, console=console, auto_refresh=False, transient=True)


class Bars:
    """A bar for each running session, and for the last few that ended."""

    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._running: dict[str, rich.progress.TaskID] = {}
        self._finished: list[rich.progress.TaskID] = []
        self._drawn_at = 0.0

    def __call__(self, progress: Progress) -> None:
        key, display = _session(progress), self._display
        if key not in self._running:
            display.start()  # only here, so that a command that trains nothing leaves the terminal alone
            self._running[key] = display.add_task(_label(progress), details="")
        display.update(
            self._running[key],
            description=_label(progress),
            completed=progress.position,
            total=progress.budget,
            details=_details(progress),
        )
        if progress.status != "running":
            self._finished.append(self._running.pop(key))
            if len(self._finished) > FINISHED_BARS:
                display.remove_task(self._finished.pop(0))
        if progress.status != "running" or time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            self._drawn_at = time.monotonic()
            display.refresh()
