"""Metrics, graphs and the report. They can be made again from the folder, so a fault in them fails no training."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from lab.results import layout
from lab.results.estimates import Estimate
from lab.results.evaluations import SavedEvaluation
from lab.runtime.executors.base import Link
from lab.util.errors import LabError
from lab.util.paths import Prepath

log = logging.getLogger(__name__)


def analyse(prepath: Prepath, brief: bool = False) -> None:
    """Analyse a session, a trial or an experiment. `brief` draws fewer graphs, for the many trials of a search."""
    from lab.analysis import outputs

    try:
        if prepath.session is not None:
            outputs.analyse_session(prepath, brief)
        elif prepath.trial is not None:
            outputs.analyse_trial(prepath, brief)
        else:
            outputs.analyse_experiment(prepath)
    except Exception as error:
        log.warning("could not write the metrics and graphs of %s: %s", prepath.stem, error, exc_info=True)


def keep(found: Estimate | SavedEvaluation, prepath: Prepath) -> None:
    """Save it in the folder, and show it in the report. Where nothing can be written, the caller still has it."""
    try:
        found.write(prepath)
    except (OSError, LabError) as error:
        log.warning("this result is not kept in %s: %s", prepath.folder, error)
    else:
        refresh_report(prepath.folder)


def refresh_report(folder: Path) -> None:
    from lab.analysis.report import write_report

    try:
        if (folder / layout.REPORT).exists():
            write_report(folder)
    except (OSError, LabError) as error:
        log.warning("the report in %s is not brought up to date: %s", folder, error)


def run_analysis(arguments: dict[str, Any], link: Link) -> None:
    """`analyse` as an executor's task."""
    analyse(replace(arguments["prepath"], folder=link.folder), arguments["brief"])
    link.saved()


def is_analysed(prepath: Prepath, sessions: list[Prepath]) -> bool:
    """Tell whether a trial's or a session's metrics were written after these sessions last changed."""
    scalars = layout.trial_scalars(prepath) if prepath.session is None else layout.session_scalars(prepath, "train")
    try:
        analysed = scalars.stat().st_mtime_ns
        return all(layout.result(session).stat().st_mtime_ns < analysed for session in sessions)
    except FileNotFoundError:
        return False
