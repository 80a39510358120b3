"""The search proper: batch after batch on one pool, each begun while the one before is still running."""

import logging
from itertools import takewhile

from lab.experiment.experiment import Experiment
from lab.experiment.scheduler import Scheduler
from lab.experiment.search.batch import TrialBatch, batch_size, rungs_of
from lab.experiment.search.objective import Objective
from lab.experiment.search.space import Space
from lab.experiment.search.study import Study
from lab.results.search_record import SearchRecord, TrialRecord
from lab.util.machine import usable_cores

PENDING_BATCHES = 2  # batch k + 2 is proposed from the results up to batch k, however many more are in
CLUSTER_BACKLOG = 1024  # sessions kept ready for a Ray cluster, whose size may change

log = logging.getLogger(__name__)


class Exploration:
    def __init__(
        self, experiment: Experiment, scheduler: Scheduler, space: Space, objective: Objective, search: SearchRecord
    ) -> None:
        self._experiment, self._scheduler, self._objective, self._search = experiment, scheduler, objective, search
        self._total = max(space.trials, len(search.trials))
        self._study = Study(experiment, space)
        self._batches: dict[int, TrialBatch] = {}  # by number, oldest first, until the study is told of them
        self._begun = 0  # trials

    def run(self) -> None:
        """Return when every trial is done, pruned or failed."""
        self._give_advice()
        self._move_on()
        for result in self._scheduler.results():
            self._batches[self._search.trials[result.trial].batch].add(result)
            self._move_on()
            self._search.refresh(self._experiment.prepath)

    def _move_on(self) -> None:
        """Begin every batch that can be, each before the study is told anything more."""
        while True:
            oldest = next(iter(self._batches), None)
            if self._begun < self._total and self._has_room():
                self._begin_batch()
            elif oldest is not None and self._batches[oldest].is_over:
                for record in self._batches.pop(oldest).records.values():
                    self._study.tell(record)
            else:
                return

    def _has_room(self) -> bool:
        if self._study.learns:
            return len(self._batches) < PENDING_BATCHES
        options = self._experiment.options
        backlog = CLUSTER_BACKLOG if options.ray_address else 2 * (options.workers or usable_cores())
        return sum(batch.awaited for batch in self._batches.values()) < backlog

    def _begin_batch(self) -> None:
        records = self._recall() if self._begun < len(self._search.trials) else self._propose()
        self._begun += len(records)
        self._batches[records[0].batch] = TrialBatch(self._experiment, self._scheduler, self._objective, records)

    def _recall(self) -> list[TrialRecord]:
        later = self._search.trials[self._begun :]
        records = list(takewhile(lambda record: record.batch == later[0].batch, later))
        for record in records:
            self._study.recall(record)
        return records

    def _propose(self) -> list[TrialRecord]:
        trials = self._search.trials
        number = trials[-1].batch + 1 if trials else 0
        end = min(self._begun + batch_size(self._experiment.spec), self._total)
        records = [self._study.propose(trial, number) for trial in range(self._begun, end)]
        trials += records
        self._search.write(self._experiment.prepath)
        return records

    def _give_advice(self) -> None:
        spec, workers = self._experiment.spec, self._experiment.options.workers or usable_cores()
        if spec.meta.search_scheduler and not rungs_of(spec):
            log.warning("meta.search_scheduler.grace_period is not below the budget, so no trial will be pruned")
        at_once = PENDING_BATCHES * batch_size(spec)
        if self._study.learns and at_once < self._total and at_once * spec.sessions_per_trial < workers:
            log.info(
                "TPE runs %d trials at once; a larger meta.search_batch would use all %d workers", at_once, workers
            )
