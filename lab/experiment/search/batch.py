"""Trials that are proposed together, and pruned together by successive halving."""

import logging
import math

from lab.experiment.experiment import Experiment
from lab.experiment.scheduler import Scheduler
from lab.experiment.schema import Spec
from lab.experiment.search.objective import Objective
from lab.experiment.search.space import trial_spec
from lab.experiment.search.trial import RunningTrial
from lab.results.search_record import Status, TrialRecord
from lab.results.session_result import SessionResult
from lab.util.errors import InputError

log = logging.getLogger(__name__)


def batch_size(spec: Spec) -> int:
    pruning = spec.meta.search_scheduler
    return spec.meta.search_batch or (pruning.reduction_factor**2 if pruning else 4)


def rungs_of(spec: Spec) -> list[int]:
    """Return the frames at which trials are compared."""
    pruning, rungs = spec.meta.search_scheduler, []
    if pruning:
        rung = pruning.grace_period or max(spec.budget // 10, 1)
        while rung < spec.budget:
            rungs.append(rung)
            rung *= pruning.reduction_factor
    return rungs


class TrialBatch:
    """A rung is decided only when every trial has reached it, so the order in which sessions end changes nothing.

    Trials go on from where their records stand. The scheduler answers for finished sessions from their stored results,
    which is all that resuming and extending take.
    """

    def __init__(
        self, experiment: Experiment, scheduler: Scheduler, objective: Objective, records: list[TrialRecord]
    ) -> None:
        self._experiment, self._scheduler, self._objective = experiment, scheduler, objective
        self.records = {record.trial: record for record in records}
        self._rungs = rungs_of(experiment.spec)
        self._running: dict[int, RunningTrial] = {}
        for record in records:
            self._start(record)

    @property
    def is_over(self) -> bool:
        return not self._running

    @property
    def awaited(self) -> int:
        """How many of its sessions are queued or running."""
        return sum(trial.awaited for trial in self._running.values())

    def add(self, result: SessionResult) -> None:
        trial = self._running[result.trial]
        trial.add(result)
        if not trial.awaited:
            self._arrive(self.records[result.trial], trial)
            if self._running and not self.awaited:
                self._decide_rung()

    def _start(self, record: TrialRecord) -> None:
        try:
            spec = trial_spec(self._experiment.spec, record.params)
        except InputError as error:  # each value is valid, but not this combination
            self._refuse(record, str(error))
            return
        trial = RunningTrial(self._scheduler, self._scheduler.plan_trial(spec, record.trial))
        if record.status == "pruned":
            trial.end(early=True)
            return
        self._running[record.trial] = trial
        if record.status == "done":
            trial.advance_to(None)  # its budget may have grown
        else:
            record.status, record.error = "running", None
            trial.advance_to(self._next_rung(record))

    def _next_rung(self, record: TrialRecord) -> int | None:
        return next((rung for rung in self._rungs if rung > max(record.rungs, default=0)), None)

    def _arrive(self, record: TrialRecord, trial: RunningTrial) -> None:
        record.error, record.scores = trial.error, trial.scores(self._objective)
        record.score = None if record.error else self._objective.of_trial(record.scores)
        if record.error:
            self._end(record, "failed")
        elif trial.rung is None:
            self._end(record, "done")

    def _decide_rung(self) -> None:
        assert self._experiment.spec.meta.search_scheduler
        rung = min(trial.rung for trial in self._running.values() if trial.rung)
        waiting = [self.records[number] for number, trial in self._running.items() if trial.rung == rung]
        promoted = math.ceil(len(waiting) / self._experiment.spec.meta.search_scheduler.reduction_factor)
        for rank, record in enumerate(self._objective.ranked(waiting, lambda record: record.score)):
            record.rungs[rung] = record.score
            if rank >= promoted:
                self._end(record, "pruned")
            else:
                self._running[record.trial].advance_to(self._next_rung(record))

    def _end(self, record: TrialRecord, status: Status) -> None:
        record.status = status
        self._running.pop(record.trial).end(early=status != "done")
        log.debug("trial %d %s with a score of %s: %s", record.trial, status, record.score, record.params)

    def _refuse(self, record: TrialRecord, error: str) -> None:
        record.status, record.error = "failed", error
        log.error("trial %d failed: %s", record.trial, error)
        self._experiment.failures.append(
            SessionResult(trial=record.trial, session=0, seed=0, status="failed", error=error)
        )
