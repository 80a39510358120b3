"""The runs that one `SPEC MODE@RUN` stands for, and the folders that `--run-id` gives them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lab.experiment.modes.names import PLAYBACK_MODES, RANDOM
from lab.experiment.request import Request
from lab.results.finding import LATEST, runs_under_id
from lab.runtime.options import Options
from lab.spec.reading import read_specs
from lab.util.errors import InputError
from lab.util.paths import experiment_name, holds_run

log = logging.getLogger(__name__)


class Member(NamedTuple):
    """One combination of a spec's `variants` and `spec_params`, with the RUN that it resumes, forks or plays."""

    request: Request
    run: str | Path | None

    @property
    def name(self) -> str:
        return self.request.raw.name if self.request.raw else experiment_name(Path(self.run or "")) or ""


def members_of(mode: str, run: str | Path | None, request: Request, options: Options) -> list[Member]:
    names_a_run = run not in (None, LATEST, RANDOM)
    if run and names_a_run and (folders := runs_under_id(run, options.data_dir)):
        return members_in(folders, mode, request)
    if request.source is None:
        return [Member(request, run)]
    try:
        specs = read_specs(request.source, request.name, request.settings)
    except InputError as error:
        if not (names_a_run and mode in PLAYBACK_MODES):
            raise
        # SLM Lab demands a FILE and a NAME here and never reads them, so its users write anything.
        log.warning("going on without the SPEC, which a saved run does not need: %s", error)
        return [Member(replace(request, source=None, settings=request.overrides), run)]
    if run and names_a_run and len(specs) > 1:
        name = request.find_run(run, options.data_dir).name
        specs = [next((raw for raw in specs if raw.name == name), specs[0])]
    return [Member(replace(request, raw=raw), run) for raw in specs]


def members_in(folders: Sequence[Path], mode: str, request: Request) -> list[Member]:
    """Return a comparison's runs or, given a SPEC, its combinations, each with its folder if it has one."""
    if request.source is None:
        return [Member(request, folder) for folder in folders]
    named = {experiment_name(folder): folder for folder in folders}
    specs = read_specs(request.source, request.name, request.settings)
    members = [Member(replace(request, raw=raw), named.get(raw.name)) for raw in specs]
    if not (begun := [member for member in members if member.run]):
        raise InputError(f"{folders[0].parent} holds no run of {specs[0].name!r}; leave out the SPEC to take them all")
    return begun if mode in PLAYBACK_MODES else members


def placed(member: Member, options: Options, alone: bool) -> Member:
    """Give it the folder that `--run-id` names or, if the command trains others too, one of its name in there."""
    if options.run_id is None:
        return member
    folder = options.data_folder / options.run_id
    if not alone and holds_run(folder):
        raise InputError(f"{folder} holds a single run, and this command stands for several; give another --run-id")
    if not alone or (member.request.raw and holds_run(folder / member.name)):
        folder /= member.name
    return member._replace(request=replace(member.request, folder=folder))
