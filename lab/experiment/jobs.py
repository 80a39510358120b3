"""`lab.run`: a whole command, which is several jobs for a job file or for `spec_params`.

The modes are imported only once the command has been read, so that a mistake in it does not wait for torch to load.
"""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lab.experiment.modes.names import MODES_HELP, PLAYBACK_MODES, RANDOM, TRAINING_MODES, Mode, parse_mode
from lab.experiment.request import Request, as_source
from lab.results.finding import LATEST
from lab.runtime.executors.local import early_worker
from lab.runtime.options import Options
from lab.spec.jobs import read_jobs
from lab.spec.overrides import Settings, parse_settings
from lab.spec.reading import read_specs
from lab.util.errors import InputError, LabError

log = logging.getLogger(__name__)
_log_error = partial(log.error, "%s")

Job = tuple[Mode, Request]
OnError = Callable[[Exception], object]

_OPTION_MODES = {
    "episodes": ("eval", "enjoy", "record"),
    "checkpoint": PLAYBACK_MODES,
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

    Return, for each job in turn, what its mode's own function would. Where there are several, one that goes wrong does
    not stop the others: its error goes at once to `on_error`, which by default logs it, and takes the place of its
    result.
    """
    chosen = Options(**options)
    jobs = _read(Request(as_source(spec), name, parse_settings(settings), trust), mode, chosen)
    _refuse_unused(chosen, jobs)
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
    else:
        entries = [(parse_mode(mode), replace(request, source=file, name=name)) for file, name, mode in listed]
    return [(mode, variant) for mode, entry in entries for variant in _variants(mode, entry, options)]


def _variants(mode: Mode, request: Request, options: Options) -> list[Request]:
    if request.source is None:
        if mode.run is None and mode.name not in PLAYBACK_MODES:
            raise InputError(f"{mode.name} needs a spec: give SPEC {mode.name}")
        return [request]
    names_a_run = mode.run not in (None, LATEST, RANDOM)
    try:
        variants = read_specs(request.source, request.name, request.settings)
    except InputError as error:
        if not (names_a_run and mode.name in PLAYBACK_MODES):
            raise
        # SLM Lab demands a FILE and a NAME here and never reads them, so its users write anything.
        log.warning("going on without the SPEC, which a saved run does not need: %s", error)
        return [replace(request, source=None, settings=request.overrides)]
    if mode.run and names_a_run and len(variants) > 1:
        name = request.find_run(mode.run, options.data_dir).name
        variants = [next((raw for raw in variants if raw.name == name), variants[0])]
    return [replace(request, raw=raw) for raw in variants]


def _refuse_unused(options: Options, jobs: list[Job]) -> None:
    for option, modes in _OPTION_MODES.items():
        if getattr(options, option) and not any(mode.name in modes for mode, _ in jobs):
            raise InputError(f"--{option} is for {', '.join(modes)}, and means nothing to {jobs[0][0].name}")
    if options.out and len(jobs) > 1:
        raise InputError(f"--out names one destination, and this command stands for {len(jobs)} runs")


def _early_workers(jobs: list[Job], options: Options) -> int:
    """Return how many workers to start now, so that they load torch while this process does."""
    if options.workers == 1 or options.ray_address or "torch" in sys.modules:
        return 0
    return max(({"train": 1, "search": 2}.get(mode.name, 0) for mode, _ in jobs), default=0)


def _run_in_turn(jobs: list[Job], options: Options, on_error: OnError) -> list[Any]:
    from lab.experiment.modes import checking

    several = len(jobs) != 1
    for mode, request in jobs:  # a mistake in the last spec should not wait for the first to finish
        if several and mode.name in TRAINING_MODES and mode.run is None:
            spec = checking.validated(request)
            if spec.agent.warm_start is None:  # the run that it starts from may be an earlier job's
                checking.refuse_bad_input(spec, mode.name, request)
    results: list[Any] = [None] * len(jobs)
    for index, (mode, request) in enumerate(jobs):
        if several:
            log.info("job %d of %d: %s %s", index + 1, len(jobs), mode.name, request.raw and request.raw.name)
        try:
            results[index] = _run_job(mode, request, options)
        except KeyboardInterrupt as interruption:
            results[index] = interruption
            raise JobsInterrupted(results) from None
        except (LabError, OSError, UnicodeEncodeError) as error:
            if not several:
                raise
            on_error(error)
            results[index] = error
    return results


def _run_job(mode: Mode, request: Request, options: Options) -> Any:
    from lab.experiment.modes import checking, evaluating, playback, recording, training

    if mode.name == "check":
        return checking.check(request, options)
    if mode.name in TRAINING_MODES:
        return training.run_experiment(mode.name, request, options, mode.run)
    play = {
        "eval": evaluating.evaluate,
        "enjoy": evaluating.enjoy,
        "record": recording.record,
        "export": playback.export,
    }
    return play[mode.name](mode.run or LATEST, request, options)
