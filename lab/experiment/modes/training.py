"""The modes that train: `train`, `dev` and `search`, from the start or from a saved run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lab.experiment.analysing import analyse
from lab.experiment.experiment import Experiment, locked, new_experiment, settings_to_save
from lab.experiment.modes.checking import refuse_bad_input, runnable, with_possible_workers
from lab.experiment.modes.resuming import edited_code, require_extensible, resumed_spec
from lab.experiment.request import Request
from lab.experiment.scheduler import Scheduler
from lab.experiment.search.run import run_search
from lab.experiment.session.logs import logging_to_file
from lab.results.evaluations import Baseline, pool_baselines
from lab.results.saved_spec import read_saved_spec
from lab.results.search_record import SearchRecord
from lab.results.session_result import SessionResult
from lab.runtime.options import Options
from lab.util import files
from lab.util.errors import InputError
from lab.util.machine import preserved_threads


@dataclass(frozen=True)
class Result:
    """What an experiment came to. `best` is a search's winner: its `trial`, `params` and scores."""

    folder: Path
    sessions: list[SessionResult]
    best: dict[str, Any] | None = None

    @property
    def failed(self) -> list[SessionResult]:
        return [session for session in self.sessions if session.status == "failed"]

    @property
    def comparisons(self) -> dict[str, Baseline]:
        """How the final policies, in a search the winner's, did against each of `meta.baselines`."""
        trial = self.best["trial"] if self.best else 0
        return pool_baselines([session.baselines for session in self.sessions if session.trial == trial])

    @property
    def baselines(self) -> dict[str, float]:
        """The mean return of each of `meta.baselines`."""
        return {name: baseline.mean for name, baseline in self.comparisons.items()}


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped an experiment, which can be resumed from `result.folder`."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"{result.folder} can be resumed")
        self.result = result


@preserved_threads()
def run_experiment(mode: str, request: Request, options: Options, resume: str | Path | None = None) -> Result:
    if mode == "dev":
        if resume is not None:
            raise InputError("dev starts a new run; to go on with a saved one in this process, train with workers=1")
        options = replace(options, workers=1, ray_address=None)
    opened = _begin(mode, request, options) if resume is None else _reopen(resume, mode, request, options)
    with opened as experiment:
        folder, best = experiment.prepath.folder, None
        try:
            if mode == "search":
                with logging_to_file(experiment.prepath):
                    best = run_search(experiment)
            else:
                _train(experiment)
            analyse(experiment.prepath)
        except KeyboardInterrupt:
            raise RunInterrupted(Result(folder, experiment.results())) from None
        return Result(folder, experiment.results(), best)


def _train(experiment: Experiment) -> None:
    with Scheduler(experiment, sessions=experiment.spec.sessions_per_trial) as scheduler:
        plans = scheduler.plan_trial(experiment.spec, trial=0)
        with logging_to_file(experiment.prepath.for_trial(0)):
            for plan in plans:
                scheduler.submit(plan)
            list(scheduler.results())
        scheduler.finish_trial(plans)


def _begin(mode: str, request: Request, options: Options) -> AbstractContextManager[Experiment]:
    spec = runnable(request, options.data_dir)
    if mode == "dev":
        spec = spec.with_meta(max_session=1, executor="local", engine="torch")
    refuse_bad_input(spec, mode, request)
    return new_experiment(spec, mode, request, with_possible_workers(spec, options))


@contextmanager
def _reopen(run: str | Path, mode: str, request: Request, options: Options) -> Iterator[Experiment]:
    prepath = request.find_run(run, options.data_dir).for_experiment()
    was_search = read_saved_spec(prepath).provenance.get("mode") == "search"
    if was_search != (mode == "search"):
        right = "search" if was_search else "train"
        raise InputError(f"{prepath.folder} was made by `{right}`; resume it with {right}@{prepath.folder}")
    with locked(prepath.folder):
        saved = read_saved_spec(prepath)  # again, now that nobody else can be extending it
        spec = resumed_spec(prepath, saved, request, searching=was_search)
        if was_search:
            request.require_trust([record.params for record in SearchRecord.read(prepath).trials], prepath.folder)
        refuse_bad_input(spec.as_resumed(), mode, request)
        provenance = saved.provenance | {"settings": saved.provenance.get("settings", {}) | settings_to_save(request)}
        experiment = Experiment(
            prepath, spec, mode, with_possible_workers(spec, options), provenance, edited_code(saved, spec)
        )
        require_extensible(prepath, saved, spec)
        files.remove_partial_files(prepath.folder)
        experiment.write_spec(prepath, spec)
        yield experiment
