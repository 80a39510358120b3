"""Puts the sessions of any number of trials on one executor."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from lab.experiment.analysing import is_analysed, run_analysis
from lab.experiment.experiment import Experiment
from lab.experiment.schema import Spec
from lab.experiment.session.plan import EVALUATION, LoggedRow, LogLine, Progress, RunProgress, SessionPlan
from lab.experiment.session.task import record_ending, record_failure, run_session
from lab.experiment.warm_starts import with_own_source
from lab.results import layout
from lab.results.session_result import SessionResult
from lab.runtime.executors import open_executor
from lab.runtime.executors.base import FinishedTask, Task
from lab.runtime.executors.inline import InlineExecutor
from lab.runtime.signals import stopping_on_signals
from lab.util.devices import device_slot
from lab.util.machine import usable_cores
from lab.util.paths import Prepath

log = logging.getLogger(__name__)


def pool_of(experiment: Experiment) -> tuple[str, int | None]:
    """Return the kind of executor that it needs, and the workers that it asks for. Those that agree can share one."""
    kind = experiment.spec.executor(experiment.options)
    if experiment.spec.agent.distributes_episodes and kind == "ray":  # its session hands episodes to Ray itself
        return "inline", experiment.options.workers
    return kind, experiment.options.workers


class Scheduler:
    """Runs the experiments' sessions, about `sessions` in all, and stops them cleanly on SIGINT or SIGTERM."""

    def __init__(self, experiments: Sequence[Experiment], sessions: int) -> None:
        self._experiments, self._options = experiments, experiments[0].options
        self._owners: dict[Path | None, Experiment] = {}  # by the folder of their sessions
        self._kind, asked = pool_of(experiments[0])
        fewest_cores = min(_reserved_cores(each.spec) for each in experiments)
        self._workers = asked or max(min(int(usable_cores() / fewest_cores), sessions), 1)
        self._apart = asked != 1  # even for a lone session, so that a crash does not end the command
        if self._kind == "inline":
            self._kind, self._workers, self._apart = "local", 1, False
        self._cores_per_session = min(asked or usable_cores(), usable_cores()) // max(min(self._workers, sessions), 1)
        self._stored: deque[SessionResult] = deque()  # of submitted sessions that have nothing left to do
        self._positions: dict[Task, int] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            executor = open_executor(self._kind, self._workers, self._options.ray_address, apart=self._apart)
            stack.enter_context(stopping_on_signals(executor.interrupt))
            self._executor = stack.enter_context(executor)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._stack:
            if error is None:
                deque(self.results(), maxlen=0)  # what is left is analysis

    def plan_trial(self, spec: Spec, trial: int, subfolder: str = "", member: int = 0) -> list[SessionPlan]:
        """Write the specs of a trial of experiment number `member` and of its sessions, and return their plans."""
        experiment, meta = self._experiments[member], spec.meta
        prepath = replace(experiment.prepath, folder=experiment.prepath.folder / subfolder).for_trial(trial)
        self._owners[prepath.folder] = experiment
        layout.make_subfolders(prepath.folder)
        spec = spec.model_copy(update={"search": None}).with_meta(trial=meta.trial + trial, max_trial=1)
        experiment.write_spec(prepath, spec)
        options = replace(self._options, callbacks=(), progress=None)
        plans = [
            SessionPlan(
                _spec_of_session(spec, prepath.for_session(session)),
                prepath.for_session(session),
                replace(options, render=False) if session else options,
                device_slot(trial, session * len(self._experiments) + member, meta.max_session, options.cuda_offset),
                workers=max(self._cores_per_session, meta.threads, spec.processes_per_session),
                mode=experiment.mode,
                verbose=log.isEnabledFor(logging.DEBUG),
                sends_rows=bool(self._options.callbacks),
                edited=experiment.edited,
            )
            for session in range(spec.sessions_per_trial)
        ]
        for plan in plans:
            experiment.write_spec(plan.prepath, plan.spec)
        return plans

    def submit(self, plan: SessionPlan, pause_at: int | None = None) -> None:
        """Run the session to its budget or to `pause_at`. If it has been there, `results` yields what it stored."""
        stored = SessionResult.read(plan.prepath)
        if stored and (
            (stored.status == "done" and stored.budget >= plan.spec.budget) or str(pause_at) in stored.pauses
        ):
            self._stored.append(stored)
            return
        in_worker = not isinstance(self._executor, InlineExecutor)
        arguments = {"plan": replace(plan, pause_at=pause_at), "in_worker": in_worker}
        cpus, gpus = _reserved_cores(plan.spec), plan.spec.meta.search_resources.gpu
        self._executor.submit(Task(run_session, arguments, plan.prepath.folder, plan.prepath.stem, cpus, gpus))

    def results(self) -> Iterator[SessionResult]:
        """Yield results as sessions end or pause; more may be submitted meanwhile.

        After a signal, raise KeyboardInterrupt once the running sessions have saved.
        """
        yield from self._stored_results()
        for finished in self._executor.run(self._on_message):
            if finished.task.function is run_analysis:
                continue
            result = self._result_of(finished)
            self._announce(self._owners[finished.task.folder], result)
            if result.status == "interrupted":
                self._executor.interrupt()
            if not self._executor.interrupted:
                yield result
                yield from self._stored_results()
        if self._executor.interrupted:
            raise KeyboardInterrupt

    def prune(self, plan: SessionPlan) -> None:
        """Mark a paused session as pruned."""
        result = SessionResult.read(plan.prepath)
        if result and result.status == "paused":
            result.status = "pruned"
            result.write(plan.prepath)
            self._announce(self._owners[plan.prepath.folder], result)
        self._analyse_later(plan.prepath, [plan])

    def finish_trial(self, plans: list[SessionPlan]) -> None:
        """Have the trial's metrics and graphs written, on a worker, before the scheduler is left."""
        self._analyse_later(replace(plans[0].prepath, session=None), plans)

    def _analyse_later(self, prepath: Prepath, plans: list[SessionPlan]) -> None:
        if not is_analysed(prepath, [plan.prepath for plan in plans]):
            arguments = {"prepath": prepath, "brief": plans[0].mode == "search"}
            task = Task(run_analysis, arguments, prepath.folder, prepath.stem, unneeded=(layout.MODEL,))
            self._executor.submit(task)

    def _stored_results(self) -> Iterator[SessionResult]:
        while self._stored and not self._executor.interrupted:
            yield self._stored.popleft()

    def _result_of(self, finished: FinishedTask) -> SessionResult:
        """Return the session's own result, or build one from what is known if its worker died."""
        position = self._positions.pop(finished.task, 0)
        if finished.error is None:
            return finished.result
        plan: SessionPlan = finished.task.arguments["plan"]
        result = SessionResult.read(plan.prepath) or plan.blank_result()
        if self._executor.interrupted:
            result.status = "interrupted"
            record_ending(plan, result)
        else:
            result.frames = max(result.frames, position)
            cause = finished.error.partition("\n")[0]
            record_failure(plan, result, f"{cause}; last seen at frame {result.frames}")
        return result

    def _announce(self, owner: Experiment, result: SessionResult) -> None:
        if result.status == "failed":
            owner.failures.append(result)
        score = result.recent_return if result.eval_mean is None else result.eval_mean
        standing = (result.frames, result.budget, result.wall_t, score)
        self._show(owner, Progress(result.trial, result.session, result.status, *standing, unit=owner.spec.budget_unit))

    def _show(self, owner: Experiment, progress: Progress) -> None:
        if owner.is_compared:
            progress = RunProgress(*progress)
            progress.run = owner.prepath.name
        if self._options.progress:
            self._options.progress(progress)

    def _on_message(self, task: Task, message: Any) -> bool | str | None:
        owner = self._owners[task.folder]
        if isinstance(message, LoggedRow):
            return self._call_back(message.row | ({"run": owner.prepath.name} if owner.is_compared else {}))
        if isinstance(message, LogLine):
            logging.getLogger(message.logger).log(message.level, "%s", message.text)
        elif isinstance(message, Progress):
            if message.stage != EVALUATION:
                self._positions[task] = message.position
            self._show(owner, message)
        return None

    def _call_back(self, row: dict[str, Any]) -> bool | str:
        try:
            answers = [callback(dict(row)) for callback in self._options.callbacks]  # all see it, even if one stops
        except Exception as error:
            log.exception("a callback raised")
            return f"a callback raised {type(error).__name__}: {error}"
        return any(answers)


def _spec_of_session(trial: Spec, session: Prepath) -> Spec:
    number = trial.meta.session + (session.session or 0)
    return with_own_source(trial.with_meta(session=number, max_session=trial.processes_per_session), session)


def _reserved_cores(spec: Spec) -> float:
    return max(spec.meta.search_resources.cpu, spec.meta.threads * spec.processes_per_session)
