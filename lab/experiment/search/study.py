"""Optuna's part: proposing values, and keeping a study that its own tools can open."""

import json
from statistics import NormalDist
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from lab.experiment.experiment import Experiment
from lab.experiment.search.space import NORMAL_QUANTILES, Space, whole_numbers
from lab.results import layout
from lab.results.search_record import TrialRecord
from lab.spec.search_space import Dimension
from lab.util.imports import import_path
from lab.util.seeding import derive_seed

RANDOM_TRIALS = 8  # results that TPE waits for; Optuna's 10 would leave a small search wholly random


class Study:
    """Trials are proposed or recalled in order, and told in order, so proposals depend on nothing but the seed.

    The sampler works in memory. The stored study is written anew by each run and receives only finished trials, so
    no kill can leave one RUNNING.
    """

    def __init__(self, experiment: Experiment, space: Space) -> None:
        meta = experiment.spec.meta
        assert meta.seed is not None
        self._seed, self._space = meta.seed, space
        self.learns = meta.search_sampler == "tpe" and space.is_sampled
        self._axes = [_Axis(dimension) for dimension in space.dimensions]
        self._distributions = {axis.name: axis.distribution for axis in self._axes}
        path = layout.study(experiment.prepath)
        path.unlink(missing_ok=True)
        storage = JournalStorage(JournalFileBackend(str(path), _AlreadyLocked()))  # type: ignore[arg-type]
        self._stored = _create_study(experiment, storage)
        self._live = _create_study(experiment, None)
        self._running: dict[int, optuna.Trial] = {}

    def propose(self, trial: int, batch: int) -> TrialRecord:
        seed = derive_seed(self._seed, "proposal", trial) % 2**32
        self._live.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
            if self.learns
            else optuna.samplers.RandomSampler(seed)
        )
        point = self._space.grid_point(trial)
        drawn = self._ask({axis.name: axis.encode(point[axis.path]) for axis in self._axes if axis.path in point})
        return TrialRecord(
            trial=trial,
            batch=batch,
            params={axis.path: axis.decode(drawn[axis.name]) for axis in self._axes},
            quantiles={axis.path: drawn[axis.name] for axis in self._axes if axis.is_normal},
        )

    def recall(self, record: TrialRecord) -> None:
        """Take an earlier run's proposal in place of a new one."""
        values = record.params | record.quantiles
        self._ask({axis.name: axis.encode(values[axis.path]) for axis in self._axes})

    def tell(self, record: TrialRecord) -> None:
        state = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED}.get(record.status, TrialState.FAIL)
        if record.score is None and state == TrialState.COMPLETE:
            state = TrialState.FAIL
        running = self._running.pop(record.trial)
        for frame, score in record.rungs.items():
            if score is not None:
                running.report(score, frame)
        frozen = self._live.tell(running, record.score if state == TrialState.COMPLETE else None, state)
        frozen.system_attrs.clear()
        self._stored.add_trial(frozen)

    def _ask(self, fixed: dict[str, Any]) -> dict[str, Any]:
        if fixed:
            self._live.enqueue_trial(fixed)
        running = self._live.ask(self._distributions)
        self._running[running.number] = running
        return running.params


class _Axis:
    """A dimension as Optuna sees it. It has no normal distribution, and takes only plain values as choices."""

    def __init__(self, dimension: Dimension) -> None:
        self._dimension, self.path = dimension, dimension.path
        self.is_normal = dimension.kind == "normal"
        self.name = f"{self.path} (quantile)" if self.is_normal else self.path
        kinds = {type(value) for value in dimension.arguments}
        # Python holds True and 1 to be the same choice.
        self._as_json = not (kinds <= {int, float, str, type(None)} or kinds <= {bool, str, type(None)})
        self.distribution = self._distribution()

    def encode(self, value: Any) -> Any:
        return json.dumps(value, default=import_path) if self._as_json else value

    def decode(self, drawn: Any) -> Any:
        if self.is_normal:
            return NormalDist(*self._dimension.arguments).inv_cdf(drawn)
        return json.loads(drawn) if self._as_json else drawn

    def _distribution(self) -> BaseDistribution:
        kind, arguments = self._dimension.kind, self._dimension.arguments
        if kind in ("grid_search", "choice"):
            return CategoricalDistribution([self.encode(value) for value in arguments])
        if kind in ("randint", "qrandint"):
            values = whole_numbers(self._dimension)
            return IntDistribution(values[0], values[-1], step=values.step)
        low, high = NORMAL_QUANTILES if self.is_normal else arguments
        return FloatDistribution(low, high, log=kind == "loguniform")


class _AlreadyLocked:
    """The experiment's folder has a lock. Optuna's own is a file, which a kill would leave behind."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _create_study(experiment: Experiment, storage: JournalStorage | None) -> optuna.Study:
    name, direction = experiment.prepath.name, experiment.spec.meta.search_objective.direction
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(storage=storage, study_name=name, direction=direction)
    finally:
        optuna.logging.set_verbosity(verbosity)
