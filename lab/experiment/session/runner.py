"""The one runner: it advances a session's stages, and alone decides when to log, evaluate, checkpoint and call back."""

import logging
import time
from contextlib import suppress

from lab.env.errors import EnvError
from lab.env.info_metrics import MetricMeans
from lab.experiment.baselines import Episodes, returns_of
from lab.experiment.session.evaluating import Evaluator
from lab.experiment.session.metrics_log import Row, mean_or_none
from lab.experiment.session.plan import Interrupted, LoggedRow, Progress, SessionPlan, stop_if_asked
from lab.experiment.session.policies import sound_policy_state
from lab.experiment.session.snapshots import drop_snapshots_after, take_snapshot
from lab.experiment.session.stages import OpenStages
from lab.experiment.session.state import SessionState
from lab.experiment.session.tracking import Tracking
from lab.results.session_result import SessionResult
from lab.runtime.executors.base import Link
from lab.runtime.stage import Stage
from lab.runtime.stopwatch import Stopwatch
from lab.util.errors import InputError, LabError
from lab.util.seeding import preserved_global_random

log = logging.getLogger(__name__)

SLICE_SECONDS = 0.25  # between looks at the clock, the signals and the progress display


class SessionRunner:
    """Runs stages to their budgets, from the last checkpoint if there is one, and keeps `result` up to date.

    Rows and evaluations fall at positions, never at times, and all that they depend on is in the checkpoint. So the
    result is the same wherever the run was stopped.
    """

    def __init__(
        self,
        plan: SessionPlan,
        stages: OpenStages,
        result: SessionResult,
        link: Link,
        stopwatch: Stopwatch,
        tracking: Tracking,
    ) -> None:
        self._plan, self._meta, self._stages, self._result = plan, plan.spec.meta, stages, result
        self._link, self._stopwatch, self._tracking = link, stopwatch, tracking
        self._state = SessionState(plan, stages, result, stopwatch)
        self._metrics, self._policies = self._state.metrics, self._state.policies
        self._evaluator = Evaluator(plan, link, stopwatch)
        self._stopped_by_callback = False
        self._env_is_exclusive = False  # whether it cannot be open twice
        self._saved = self._reported = 0.0  # by the clock

    @property
    def stage(self) -> Stage:
        return self._state.stage

    def run(self) -> None:
        """Return when done or paused. Raise Interrupted, with everything saved, when asked to stop."""
        if not self._state.restore():
            self.stage.begin()
            self._stopwatch.lap("starting")
            self._checkpoint()  # so that there is always a good one to go back to
        drop_snapshots_after(self._plan.prepath, self.stage.position if self.stage.name == "train" else 0)
        self._saved = time.monotonic()
        self._tracking.start(self._plan.spec.to_dict(), self._metrics.rows(), self._state.seconds())
        try:
            self._run_stages()
        finally:
            self._state.update_result()
            with suppress(OSError):  # the rows that led up to a failure help to explain it, if there is room for them
                self._metrics.close()

    def _run_stages(self) -> None:
        result = self._result
        while True:
            is_last = self.stage is self._stages[-1]
            pause_at = self._plan.pause_at if is_last else None
            self._advance_to(min(self.stage.budget, pause_at or self.stage.budget))
            if pause_at and self.stage.position < self.stage.budget and not self._stopped_by_callback:
                self._note_pause(returns_of(self._evaluate_alone(self._meta.final_eval_episodes, "final")))
                result.status = "paused"
                return
            self._finish_stage()
            if is_last or self._stopped_by_callback:
                break
            self._state.begin_next_stage()
        self._evaluate_final()
        if self._plan.pause_at:
            self._note_pause(result.eval_returns)

    def _evaluate_final(self) -> None:
        result, latest = self._result, sound_policy_state(self.stage)
        self._stages.close()
        played, result.actions = self._evaluator.play_final(latest)
        result.baselines = self._evaluator.baselines(played)
        result.metrics = self._metrics.means_of(MetricMeans(played)) if played else self._metrics.info_means
        result.eval_returns = returns_of(played)
        result.eval_mean = mean_or_none(result.eval_returns)
        if (best := self._policies.best_unless(latest)) is None:
            result.best_eval_mean = result.eval_mean
        elif self._plan.mode != "search":  # whose many sessions are judged by their final policies
            result.best_eval_mean = self._evaluator.score_best(best, played)

    def _advance_to(self, end: int) -> None:
        """Advance the stage to `end`, and leave a checkpoint there or wherever it is interrupted."""
        log_every = self._interval(self._meta.log_frequency, parts=100)
        evaluate_every = self._interval(self._meta.eval_frequency, parts=10) if self._meta.rigorous_eval else None
        snapshot_every = self._meta.snapshot_frequency if self.stage.name == "train" else None
        intervals = [every for every in (log_every, evaluate_every, snapshot_every) if every]
        try:
            while True:
                if self.stage.position >= _next_multiple(self._state.logged_at, log_every):
                    self._log_row()
                if evaluate_every and self.stage.position >= _next_multiple(self._state.evaluated_at, evaluate_every):
                    self._log_evaluation()
                if self.stage.position >= end or self._stopped_by_callback:
                    break
                self._attend_to_clock()
                start = self.stage.position
                self._advance_a_slice(min(end, *(_next_multiple(start, every) for every in intervals)))
                if snapshot_every:  # before any checkpoint can pass it
                    take_snapshot(self._plan.prepath, self.stage, snapshot_every, since=start)
        except Interrupted:
            if self._stages.are_open:  # else they were saved before they were closed
                self._checkpoint()
            raise
        self._checkpoint()

    def _advance_a_slice(self, until: int) -> None:
        self.stage.advance(until, time.monotonic() + min(SLICE_SECONDS, self._meta.checkpoint_seconds))
        self._metrics.add_episodes(self.stage.take_episodes())
        if self._metrics.recent_return is None and self.stage.name == "train":
            self._evaluator.warn_if_endless(self.stage.position)

    def _interval(self, frequency: int | None, parts: int) -> int:
        """The spec's frequencies count in the unit of its budget, which is that of the `train` stage."""
        return frequency if frequency and self.stage.name == "train" else max(self.stage.budget // parts, 1)

    def _attend_to_clock(self) -> None:
        stop_if_asked(self._link)
        now = time.monotonic()
        if now - self._saved >= self._meta.checkpoint_seconds:
            self._checkpoint()
        if now - self._reported >= SLICE_SECONDS:
            self._reported = now
            self._metrics.flush()
            stage, result = self.stage, self._result
            standing = (stage.position, stage.budget, self._state.stage_seconds(), self._metrics.recent_return)
            self._link.report(Progress(result.trial, result.session, "running", *standing, stage.name, stage.unit))
        self._stopwatch.lap("logging")

    def _checkpoint(self) -> None:
        self._state.save()
        self._link.saved()
        self._saved = time.monotonic()
        self._stopwatch.lap("saving")

    def _finish_stage(self) -> None:
        """Give the final policy its row and its chance to be the best.

        This comes after the last checkpoint, so an extended run has no trace of where its first budget ended.
        """
        if self._state.logged_at != self.stage.position:
            self._log_row()
        if self._meta.rigorous_eval and self._state.evaluated_at != self.stage.position:
            self._log_evaluation()
        self._metrics.flush()
        self._policies.write(sound_policy_state(self.stage))
        self._stopwatch.lap("saving")

    def _log_row(self) -> None:
        row = self._metrics.add_row(self.stage, self._state.stage_seconds())
        self._state.logged_at = self.stage.position
        log.debug("%s", row)
        if not self._meta.rigorous_eval and self._metrics.has_enough_episodes:
            self._policies.consider(self.stage, self._metrics.recent_return)
        self._tracking.log(self.stage.name, row)
        if self._plan.sends_rows:
            self._call_back(row)
        self._stopwatch.lap("logging")

    def _call_back(self, row: Row) -> None:
        labels = {"trial": self._result.trial, "session": self._result.session, "stage": self.stage.name}
        with preserved_global_random():
            answer = self._link.ask(LoggedRow({**row, **labels}))
        if isinstance(answer, str):
            raise LabError(answer)
        if answer:
            log.info("a callback ended the session after %d %s", self.stage.position, self.stage.unit)
            self._stopped_by_callback = True

    def _log_evaluation(self) -> None:
        played = self._evaluate_in_training(self._meta.rigorous_eval)
        self._state.evaluated_at = self.stage.position
        if (score := mean_or_none(returns_of(played))) is not None:
            row = self._metrics.add_evaluation(self.stage, self._state.stage_seconds(), score, played)
            self._policies.consider(self.stage, score)
            self._tracking.log("eval", row)

    def _evaluate_in_training(self, episodes: int) -> Episodes:
        """Evaluate beside the training environment or, if it cannot be open twice, in its place."""
        if not self._env_is_exclusive:
            try:
                return self._evaluator.play(sound_policy_state(self.stage), episodes, "periodic")
            except (InputError, EnvError) as error:
                self._env_is_exclusive = True
                log.warning("%s. In case it cannot be open twice, training closes it for each evaluation", error)
        if not self._state.is_saved:
            self._checkpoint()
        with preserved_global_random():
            played = self._evaluate_alone(episodes, "periodic")
            self._state.reopen_stages()
        self._stopwatch.lap("evaluating")
        return played

    def _evaluate_alone(self, episodes: int, purpose: str) -> Episodes:
        """Close the stages first, since their environment may hold a device."""
        policy = sound_policy_state(self.stage)
        self._stages.close()
        return self._evaluator.play(policy, episodes, purpose)

    def _note_pause(self, returns: list[float]) -> None:
        self._result.pauses[str(self._plan.pause_at)] = {
            "eval_mean": mean_or_none(returns),
            "recent_return": self._metrics.recent_return,
            "total_reward_ma": self._metrics.average(self.stage),
        }


def _next_multiple(position: int, interval: int) -> int:
    return (position // interval + 1) * interval
