"""`lab.run`: a whole command, which is several runs for a job file, for `variants` or for `spec_params`.

The modes are imported only once the command has been read, so that a mistake in it does not wait for torch to load.
"""

import logging
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lab.experiment.modes.members import Member, members_of, placed
from lab.experiment.modes.names import MODES_HELP, PLAYBACK_MODES, RUN_ID_MODES, TRAINING_MODES, Mode, parse_mode
from lab.experiment.request import Request, as_source
from lab.results.finding import LATEST
from lab.runtime.executors.local import early_worker
from lab.runtime.options import Options
from lab.spec.jobs import read_jobs
from lab.spec.overrides import Settings, parse_settings
from lab.util.errors import InputError, LabError

log = logging.getLogger(__name__)
_log_error = partial(log.error, "%s")

Job = tuple[str, list[Member]]  # a mode, and one run or all those of a comparison
OnError = Callable[[Exception], object]

_OPTION_MODES = {
    "episodes": ("eval", "enjoy", "record"),
    "checkpoint": PLAYBACK_MODES,
    "run_id": RUN_ID_MODES,
    "force": ("record",),
    "stochastic": ("eval",),
    "out": ("enjoy", "record", "export"),
}


class JobsInterrupted(KeyboardInterrupt):
    """`results` has the interruption for the job that it stopped, and None for each that never began."""

    def __init__(self, results: list[Any]) -> None:
        super().__init__()
        self.results = results


def run(
    spec: Any = None,
    mode: str | None = None,
    *,
    name: str | None = None,
    settings: Settings = (),
    trust: bool = False,
    on_error: OnError = _log_error,
    **options: Any,
) -> list[Any]:
    """Do as the command `SPEC [NAME] MODE` does or, given no mode, as the job file `spec` says.

    Return, for each job or combination in turn, what its mode's own function would. Where there are several jobs, one
    that goes wrong does not stop the others: its error goes at once to `on_error`, which by default logs it, and takes
    the place of its result.
    """
    chosen = Options(**options)
    jobs = _read(Request(as_source(spec), name, parse_settings(settings), trust), mode, chosen)
    _refuse_unused(chosen, jobs)
    jobs = _placed(jobs, chosen)
    with ExitStack() as stack:
        for _ in range(_early_workers(jobs, chosen)):
            stack.enter_context(early_worker("lab.experiment.session.task"))
        return _run_in_turn(jobs, chosen, on_error)


def _read(request: Request, word: str | None, options: Options) -> list[Job]:
    source = request.source
    if word is not None:
        entries = [(parse_mode(word), request)]
    elif not isinstance(source, str | Path):
        raise InputError("give a spec and a mode, or a job file: a spec needs a mode, such as `train`")
    elif (listed := read_jobs(source)) is None:
        raise InputError(f"{source} is a spec, so it needs a mode after it, such as `train`\n\n{MODES_HELP}")
    elif not listed:
        raise InputError(f"{source} lists no job: under each spec file, give a spec's name and its mode")
    else:
        entries = [(parse_mode(mode), replace(request, source=file, name=name)) for file, name, mode in listed]
    return [job for mode, entry in entries for job in _jobs(mode, entry, options)]


def _jobs(mode: Mode, request: Request, options: Options) -> list[Job]:
    if request.source is None and mode.run is None and mode.name not in (*PLAYBACK_MODES, "fork"):
        raise InputError(f"{mode.name} needs a spec: give SPEC {mode.name}")
    members = members_of(mode.name, mode.run, request, options)
    return [(mode.name, members)] if mode.name in RUN_ID_MODES else [(mode.name, [member]) for member in members]


def _refuse_unused(options: Options, jobs: list[Job]) -> None:
    for option, modes in _OPTION_MODES.items():
        if getattr(options, option) and not any(mode in modes for mode, _ in jobs):
            flag = option.replace("_", "-")
            raise InputError(f"--{flag} is for {', '.join(modes)}, and means nothing to {jobs[0][0]}")
    if options.out and len(jobs) > 1:
        raise InputError(f"--out names one destination, and this command stands for {len(jobs)} runs")


def _placed(jobs: list[Job], options: Options) -> list[Job]:
    if options.run_id is None:
        return jobs
    names = Counter(each.name.casefold() for mode, members in jobs if mode in RUN_ID_MODES for each in members)
    name, count = names.most_common(1)[0]
    if count > 1:
        raise InputError(f"--run-id gives each job a folder of its name, and {count} are named {name!r}")
    return [
        (mode, [placed(each, options, alone=len(names) == 1) if mode in RUN_ID_MODES else each for each in members])
        for mode, members in jobs
    ]


def _early_workers(jobs: list[Job], options: Options) -> int:
    """Return how many workers to start now, so that they load torch while this process does."""
    if options.workers == 1 or options.ray_address or "torch" in sys.modules:
        return 0
    return max(({"train": 1, "fork": 1, "search": 2}.get(mode, 0) for mode, _ in jobs), default=0)


def _run_in_turn(jobs: list[Job], options: Options, on_error: OnError) -> list[Any]:
    from lab.experiment.modes import checking
    from lab.experiment.modes.training import RunInterrupted

    several = len(jobs) != 1
    for mode, members in jobs:  # a mistake in the last spec should not wait for the first to finish
        for request, run in members:
            if several and mode in TRAINING_MODES and mode != "fork" and run is None:
                spec = checking.validated(request)
                if spec.agent.warm_start is None:  # the run that it starts from may be an earlier job's
                    checking.refuse_bad_input(spec, mode, request)
    results: list[Any] = []
    for number, (mode, members) in enumerate(jobs, 1):
        if several:
            log.info("job %d of %d: %s %s", number, len(jobs), mode, ", ".join(each.name for each in members))
        try:
            result = _run_job(mode, members, options)
            results += getattr(result, "runs", None) or [result]
        except KeyboardInterrupt as interruption:
            runs = interruption.result.runs if isinstance(interruption, RunInterrupted) else []
            results += [RunInterrupted(run) for run in runs] or [interruption] * len(members)
            raise JobsInterrupted(results + [None for _, later in jobs[number:] for _ in later]) from None
        except (LabError, OSError, UnicodeEncodeError) as error:
            if not several:
                raise
            on_error(error)
            results += [error] * len(members)
    return results


def _run_job(mode: str, members: list[Member], options: Options) -> Any:
    from lab.experiment.modes import checking, comparing, estimating, evaluating, playback, recording

    if mode in TRAINING_MODES:
        return comparing.run_members(mode, members, options)
    ((request, run),) = members
    if mode == "check":
        return checking.check(request, options)
    play = {
        "eval": evaluating.evaluate,
        "enjoy": evaluating.enjoy,
        "record": recording.record,
        "export": playback.export,
        "estimate": estimating.estimate,
    }
    return play[mode](run or LATEST, request, options)
