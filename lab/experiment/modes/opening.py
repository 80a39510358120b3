"""The folder that a training command works in: a new one, a saved run's, a fork, or the one that `--run-id` names."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from lab.experiment.experiment import Experiment, locked, new_experiment, settings_to_save
from lab.experiment.modes.checking import refuse_bad_input, runnable, with_possible_workers
from lab.experiment.modes.forking import forked, require_fork_of
from lab.experiment.modes.resuming import edited_code, first_budget, require_extensible, resumed_spec
from lab.experiment.request import Request
from lab.results import layout
from lab.results.finding import LATEST, find_experiments
from lab.results.saved_spec import read_saved_spec
from lab.results.search_record import SearchRecord
from lab.runtime.checkpoint import WARM_START_ADVICE
from lab.runtime.options import Options
from lab.util.errors import InputError
from lab.util.paths import Prepath, entries, holds_run

log = logging.getLogger(__name__)

Opening = AbstractContextManager[Experiment]


def prepare(mode: str, request: Request, options: Options, run: str | Path | None) -> Opening:
    """Check what can be checked with nothing written. Entering the result makes the folder, or takes hold of it."""
    if (folder := request.folder) is not None:
        if run is not None and mode != "fork":
            raise InputError(f"--run-id resumes its own folder, so leave out @{run}")
        if holds_run(folder):
            if mode == "fork":
                require_fork_of(folder, run or LATEST, request, options)
            return _reopen(folder, "train" if mode == "fork" else mode, request, options)
        if folder.is_dir() and find_experiments(folder):
            raise InputError(f"{folder} holds several runs, and this command stands for one; give another --run-id")
        if mode != "fork" and entries(folder / layout.MODEL):
            raise InputError(f"{folder} holds checkpoints but no saved spec; delete it, or give another --run-id")
    if mode == "fork":
        return forked(run or LATEST, request, options)
    return _begin(mode, request, options) if run is None else _reopen(run, mode, request, options)


def _begin(mode: str, request: Request, options: Options) -> Opening:
    spec = runnable(request, options.data_dir)
    if mode == "dev":
        spec = spec.with_meta(max_session=1, executor="local", engine="torch")
    refuse_bad_input(spec, mode, request)
    return new_experiment(spec, mode, request, with_possible_workers(spec, options))


@contextmanager
def _reopen(run: str | Path, mode: str, request: Request, options: Options) -> Iterator[Experiment]:
    prepath = request.find_run(run, options.data_dir).for_experiment()
    was_search = _require_mode(prepath, mode)
    with locked(prepath.folder):
        saved = read_saved_spec(prepath)  # again, now that nobody else can be extending it
        spec = resumed_spec(prepath, saved, request, searching=was_search)
        if was_search:
            request.require_trust([record.params for record in SearchRecord.read(prepath).trials], prepath.folder)
        refuse_bad_input(spec.as_resumed(), mode, request)
        provenance = saved.provenance | {"settings": saved.provenance.get("settings", {}) | settings_to_save(request)}
        provenance |= first_budget(saved, spec)
        if "variant" in provenance:
            provenance |= request.labels
        if "comparison" in provenance and not request.comparison:
            log.info("%s is one run of a comparison; with its SPEC, %s@latest resumes them all", prepath.name, mode)
        require_extensible(prepath, saved, spec)
        yield Experiment(
            prepath, spec, mode, with_possible_workers(spec, options), provenance, edited_code(saved, spec)
        )


def _require_mode(prepath: Prepath, mode: str) -> bool:
    """Refuse to train a search, or the reverse. Return whether it is a search."""
    made_by = read_saved_spec(prepath).provenance.get("mode")
    if made_by == "import":
        raise InputError(f"{prepath.folder} was imported, and has only a policy. {WARM_START_ADVICE}")
    was_search = made_by == "search"
    if was_search != (mode == "search"):
        right = "search" if was_search else "train"
        raise InputError(f"{prepath.folder} was made by `{right}`; resume it with {right}@{prepath.folder}")
    return was_search
