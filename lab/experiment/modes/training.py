"""The modes that train: `train`, `dev`, `search` and `fork`, from the start or from a saved run."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from lab.experiment.analysing import analyse
from lab.experiment.experiment import Experiment
from lab.experiment.modes.opening import Opening, prepare
from lab.experiment.request import Request
from lab.experiment.scheduler import Scheduler, pool_of
from lab.experiment.search.run import run_search
from lab.experiment.session.logs import logging_to_file
from lab.experiment.session.tracking import catch_up
from lab.results.evaluations import Baseline, pool_baselines
from lab.results.session_result import SessionResult, count_statuses
from lab.runtime.options import Options
from lab.util import files
from lab.util.dicts import grouped
from lab.util.errors import InputError
from lab.util.formatting import notebook_table
from lab.util.machine import preserved_threads
from lab.util.paths import experiment_name

_SHOWN = {"trial", "session", "status", "frames", "eval_mean", "recent_return", "error"}


@dataclass(frozen=True)
class Result:
    """What an experiment came to. `best` is a search's winner: its `trial`, `params` and scores.

    A comparison's has each combination's own in `runs`, all their sessions, and the folder that holds theirs.
    """

    folder: Path
    sessions: list[SessionResult]
    best: dict[str, Any] | None = None
    runs: list["Result"] = field(default_factory=list)
    report: Path | None = None  # on the whole comparison

    @property
    def failed(self) -> list[SessionResult]:
        return [session for session in self.sessions if session.status == "failed"]

    @property
    def comparisons(self) -> dict[str, Baseline]:
        """How the final policies, in a search the winner's, did against each of `meta.baselines`."""
        if self.runs:
            raise InputError("each combination has baselines of its own: ask one of the comparison's `runs`")
        trial = self.best["trial"] if self.best else 0
        return pool_baselines([session.baselines for session in self.sessions if session.trial == trial])

    @property
    def baselines(self) -> dict[str, float]:
        """The mean return of each of `meta.baselines`."""
        return {name: baseline.mean for name, baseline in self.comparisons.items()}

    def __repr__(self) -> str:
        """The sessions are only counted: in full, each takes a screen."""
        best = f", best={self.best}" if self.best else ""
        return f"Result(folder={self.folder!r}, sessions=<{count_statuses(self.sessions)}>{best})"

    def _repr_html_(self) -> str:
        rows = [
            {"run": experiment_name(run.folder) if self.runs else None} | session.model_dump(include=_SHOWN)
            for run in self.runs or [self]
            for session in run.sessions
        ]
        if not self.best:
            return notebook_table(rows, str(self.folder))
        winner = self.best["trial"]
        rows.sort(key=lambda row: row["trial"] != winner)
        return notebook_table(rows, f"{self.folder}: trial {winner} is best")


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped an experiment, which can be resumed from `result.folder`."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"{result.folder} can be resumed")
        self.result = result


def run_experiment(mode: str, request: Request, options: Options, run: str | Path | None = None) -> Result:
    if mode == "dev":
        if run is not None:
            raise InputError("dev starts a new run; to go on with a saved one in this process, train with workers=1")
        options = replace(options, workers=1, ray_address=None)
    with preserved_threads():
        return run_together([prepare(mode, request, options, run)])


def run_together(openings: Sequence[Opening]) -> Result:
    """Run experiments, once all of them have opened. The result of several has each one's in `runs`."""
    with ExitStack() as stack:
        experiments = [stack.enter_context(opening) for opening in openings]
        winners: dict[Path, dict[str, Any] | None] = {}
        try:
            for each in experiments:
                files.remove_partial_files(each.prepath.folder)
                each.write_spec(each.prepath, each.spec)
            if experiments[0].mode == "search":
                for each in experiments:
                    with logging_to_file(each.prepath):
                        winners[each.prepath.folder] = run_search(each)
            else:
                for sharing in grouped(experiments, pool_of).values():
                    _train(sharing)
            for each in experiments:
                analyse(each.prepath)
            catch_up((each.prepath, each.spec.meta.all_trackers) for each in experiments)
        except KeyboardInterrupt:
            raise RunInterrupted(_result(experiments, winners)) from None
        return _result(experiments, winners)


def _train(experiments: list[Experiment]) -> None:
    """Go seed by seed, so that a comparison which is cut short has something of every combination."""
    sessions = sum(each.spec.sessions_per_trial for each in experiments)
    with Scheduler(experiments, sessions) as scheduler:
        trials = [scheduler.plan_trial(each.spec, trial=0, member=index) for index, each in enumerate(experiments)]
        with logging_to_file(experiments[0].prepath.for_trial(0)) if len(experiments) == 1 else nullcontext():
            for plan in filter(None, chain.from_iterable(zip_longest(*trials))):
                scheduler.submit(plan)
            list(scheduler.results())
        for plans in trials:
            scheduler.finish_trial(plans)


def _result(experiments: list[Experiment], winners: dict[Path, dict[str, Any] | None]) -> Result:
    runs = [Result(each.prepath.folder, each.results(), winners.get(each.prepath.folder)) for each in experiments]
    if len(runs) == 1:
        return runs[0]
    return Result(runs[0].folder.parent, [session for run in runs for session in run.sessions], runs=runs)
