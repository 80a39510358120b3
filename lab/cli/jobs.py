"""From the words of a command to the jobs that it stands for: several for a job file or for `spec_params`."""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lab.cli.arguments import MODES_HELP, PLAYBACK_MODES, Mode, parse_mode
from lab.experiment.request import Request
from lab.experiment.runs import LATEST, RANDOM, find_run
from lab.spec.jobs import read_jobs
from lab.spec.names import suggest
from lab.spec.overrides import parse_settings
from lab.util.errors import InputError
from lab.util.mode import MODES

log = logging.getLogger(__name__)

_OPTION_MODES = {
    "episodes": ("eval", "enjoy", "record"),
    "checkpoint": PLAYBACK_MODES,
    "force": ("record",),
    "out": ("enjoy", "record", "export"),
}


class Job(NamedTuple):
    mode: Mode
    request: Request


def read_command(arguments: Namespace) -> list[Job]:
    blank = Request(settings=parse_settings(arguments.set), trust_all=arguments.trust)
    jobs = [
        Job(mode, request)
        for source, name, mode in _entries(arguments.words)
        for request in _requests(replace(blank, source=source, name=name), mode, arguments)
    ]
    for option, modes in _OPTION_MODES.items():
        if getattr(arguments, option) is not None and not any(job.mode.name in modes for job in jobs):
            raise InputError(f"--{option} is for {', '.join(modes)}, and means nothing to {jobs[0].mode.name}")
    if arguments.out and len(jobs) > 1:
        raise InputError(f"--out names one destination, and this command stands for {len(jobs)} runs")
    return jobs


def _entries(words: list[str]) -> list[tuple[str | Path | None, str | None, Mode]]:
    if len(words) > 3:
        raise InputError(f"expected SPEC [NAME] MODE, and found {len(words)} words: {' '.join(words)}")
    if len(words) > 1:
        return [(words[0], words[1] if len(words) == 3 else None, _required_mode(words[-1]))]
    if not Path(words[0]).is_file() and (mode := parse_mode(words[0])):
        if mode.run is None and mode.name not in PLAYBACK_MODES:
            raise InputError(f"{mode.name} needs a spec: give SPEC {mode.name}")
        return [(None, None, mode)]
    if "@" in words[0] and not Path(words[0]).exists():
        _required_mode(words[0])
    if (listed := read_jobs(words[0])) is None:
        raise InputError(f"{words[0]} is a spec, so it needs a mode after it, such as `train`\n\n{MODES_HELP}")
    return [(job.file, job.name, _required_mode(job.mode)) for job in listed]


def _required_mode(word: str) -> Mode:
    if mode := parse_mode(word):
        return mode
    name = word.partition("@")[0]
    raise InputError(f"a command ends in a mode, and {name!r} is not one; {suggest(name, MODES)}")


def _requests(request: Request, mode: Mode, arguments: Namespace) -> list[Request]:
    names_a_run = mode.run not in (None, LATEST, RANDOM)
    try:
        variants = request.each_variant()
    except InputError as error:
        if not (names_a_run and mode.name in PLAYBACK_MODES):
            raise
        # SLM Lab demands a FILE and a NAME here and never reads them, so its users write anything.
        log.warning("going on without the SPEC, which a saved run does not need: %s", error)
        return [replace(request, source=None, settings=request.overrides)]
    if mode.run and names_a_run and len(variants) > 1:
        name = find_run(mode.run, request, arguments.data_dir).name
        return [next((variant for variant in variants if variant.raw and variant.raw.name == name), variants[0])]
    return variants
