"""A spec's `variants` and `spec_params` as one comparison: the same seeds, one pool of workers and one report.

Each combination is an experiment of its own. All their saved specs hold one `ComparisonRecord`, so any of them tells
how to start those that a kill left without a folder.
"""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from lab.experiment.modes.members import Member
from lab.experiment.modes.opening import Opening, prepare
from lab.experiment.modes.training import Result, RunInterrupted, run_experiment, run_together
from lab.results import layout
from lab.results.finding import LATEST, provenance_in, runs_in
from lab.results.saved_spec import read_saved_spec
from lab.runtime.options import Options
from lab.spec.validation import validate
from lab.util.errors import InputError
from lab.util.machine import allow_open_files, preserved_threads
from lab.util.paths import Prepath, check_name, holds_run
from lab.util.seeding import draw_seed
from lab.util.timestamps import timestamp

log = logging.getLogger(__name__)


class ComparisonRecord(BaseModel):
    name: str
    id: str
    seed: int  # for the combinations that state none
    size: int  # its combinations, when it began
    parents: dict[str, str] = {}  # of a fork, by the combination's name


def run_members(mode: str, members: Sequence[Member], options: Options) -> Result:
    """Start, resume or fork a run, or all the combinations of a comparison."""
    if len(members) == 1:
        return run_experiment(mode, members[0].request, options, members[0].run)
    allow_open_files(len(members))  # each folder is held through one
    with preserved_threads():
        comparison, openings = _prepare(mode, members, options)
        whole = run_together(openings)
    try:
        report = _write_report(comparison, [run.folder for run in whole.runs])
    except KeyboardInterrupt:
        raise RunInterrupted(whole) from None
    return replace(whole, report=report, runs=[replace(run, report=report) for run in whole.runs])


def _prepare(mode: str, members: Sequence[Member], options: Options) -> tuple[ComparisonRecord, list[Opening]]:
    if mode != "fork" and members[0].run == LATEST and not members[0].request.folder:
        members = _of_latest(members, options)
    places = {member.name: member.request.folder or (None if mode == "fork" else member.run) for member in members}
    begun = {name: Path(place) for name, place in places.items() if place and holds_run(Path(place))}
    saved = read_saved_spec(Prepath.parse(next(iter(begun.values())))) if begun else None
    if saved and "comparison" in saved.provenance:
        comparison = validate(ComparisonRecord, saved.provenance["comparison"], str(saved.path))
    else:
        comparison = _new_comparison(mode, members, options)
    if len(members) < comparison.size and members[0].request.raw is None:
        log.warning("%d combinations have not begun; give the SPEC to start them", comparison.size - len(members))

    openings = []
    for member in members:
        request = replace(member.request, comparison=comparison.model_dump())
        if saved and "comparison" in saved.provenance and member.name not in begun:
            request = request.under(saved.provenance.get("settings", {}), saved.path)
            if "run_id" in saved.provenance:
                request = replace(request, folder=saved.path.parent.with_name(member.name))
        if comparison.parents and member.name not in begun:
            if member.name not in comparison.parents:
                raise InputError(f"{member.name} was not in the comparison that was forked, so it has no parent")
            openings.append(prepare("fork", request, options, comparison.parents[member.name]))
        else:
            openings.append(prepare(mode, request, options, member.run))
    return comparison, openings


def _new_comparison(mode: str, members: Sequence[Member], options: Options) -> ComparisonRecord:
    parents = {}
    if mode == "fork":
        for member in _of_latest(members, options) if members[0].run in (None, LATEST) else members:
            if member.run is None:
                raise InputError(f"{member.name} has not begun, so it cannot be forked; resume the comparison first")
            parents[member.name] = str(member.run)
    first = members[0]
    name = first.request.raw.family if first.request.raw else Path(first.run or "").parent.name
    identity = f"{timestamp()}_{secrets.token_hex(2)}"
    return ComparisonRecord(name=name, id=identity, seed=draw_seed(), size=len(members), parents=parents)


def _of_latest(members: Sequence[Member], options: Options) -> list[Member]:
    """Give each its folder in the newest comparison, if it has one there: an older run must not stand in for it.

    Where there is no comparison, each was trained by itself, and takes its own newest run.
    """
    names = {member.name for member in members}
    runs = [run for run in runs_in(options.data_folder) if run.name in names]
    if not runs:
        members[0].request.find_run(LATEST, options.data_dir)  # which says that there is none
    compared = {run: provenance_in(run.folder).get("comparison") for run in runs}
    newest = next(filter(None, compared.values()), None)
    folders = {run.name: run.folder for run in reversed(runs) if compared[run] == newest}
    return [member._replace(run=folders.get(member.name)) for member in members]


def _write_report(comparison: ComparisonRecord, folders: list[Path]) -> Path | None:
    """It can be written again from the folders, so a fault in it fails no training."""
    from lab.analysis.report import write_report

    has_own_folder = "run_id" in provenance_in(folders[0])
    try:
        name = layout.COMPARISON.format(comparison.name, "" if has_own_folder else f"_{comparison.id}")
        return write_report(folders, folders[0].with_name(check_name(name)))
    except Exception as error:
        log.warning("could not write the report on %s: %s", comparison.name, error, exc_info=True)
        return None
