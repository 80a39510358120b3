"""The one runner: a session advances its stages, and alone logs, evaluates, checkpoints and calls back."""

import logging
import time
from collections import Counter
from contextlib import suppress

from lab.analysis.tensorboard import EventWriter
from lab.env.errors import EnvError
from lab.experiment.result import SessionResult
from lab.experiment.session.evaluating import Evaluator
from lab.experiment.session.logs import DETAIL
from lab.experiment.session.metrics_log import MetricsLog, Row, mean_or_none
from lab.experiment.session.plan import Interrupted, LoggedRow, Progress, SessionPlan
from lab.experiment.session.policies import PolicyKeeper, sound_policy_state
from lab.experiment.session.stages import OpenStages
from lab.runtime.checkpoint import WARM_START_ADVICE, Checkpoints
from lab.runtime.executors.base import Link
from lab.runtime.stage import Stage
from lab.runtime.state import State, require_parts
from lab.runtime.stopwatch import Stopwatch
from lab.util.errors import InputError, LabError
from lab.util.seeding import global_random_state, preserved_global_random, set_global_random_state

log = logging.getLogger(__name__)

SLICE_SECONDS = 0.25  # between looks at the clock, the signals and the progress display
PARTS = ("stages", "logged_at", "evaluated_at", "journal", "best", "random", "exact_resume", "seconds")


class Session:
    """Runs stages to their budgets, from the last checkpoint if there is one, and keeps `result` up to date.

    Rows and evaluations fall at positions, never at times, and all that they depend on is in the checkpoint. So the
    outcome is the same wherever the run was stopped.
    """

    def __init__(
        self,
        plan: SessionPlan,
        stages: OpenStages,
        result: SessionResult,
        link: Link,
        stopwatch: Stopwatch,
        events: EventWriter | None = None,
    ) -> None:
        self._plan, self._meta = plan, plan.spec.meta
        self._stages, self._result, self._link, self._stopwatch = stages, result, link, stopwatch
        self._events, self._evaluator = events, Evaluator(plan, link)
        self._metrics = MetricsLog(plan.prepath, stages, evaluates=self._meta.rigorous_eval > 0)
        self._policies = PolicyKeeper(plan.prepath)
        self._checkpoints = Checkpoints(plan.prepath)
        self._index = 0  # of the stage that is running
        self._logged_at = self._evaluated_at = 0  # its positions
        self._saved_at = (0, 0)  # the stage and the position of the last checkpoint
        self._called_off = False  # by a callback
        self._takes_turns = False  # whether the environment cannot be open twice
        self._started = self._stage_started = self._saved = time.monotonic()
        self._reported = 0.0

    @property
    def stage(self) -> Stage:
        return self._stages[self._index]

    def run(self) -> None:
        """Return when done or paused. Raise Interrupted, with everything saved, when asked to stop."""
        self._restore()
        if self._events:
            self._events.start_over(self._metrics.rows(), time.monotonic() - self._started)
        try:
            self._run_stages()
        finally:
            self._update_result()
            with suppress(OSError):  # the rows that led up to a failure help to explain it, if there is room for them
                self._metrics.close()

    def _run_stages(self) -> None:
        while self.stage is not self._stages[-1]:
            self._advance_to(self.stage.budget)
            self._close_tables()
            if self._called_off:
                break
            self._index += 1
            self.stage.begin()
            self._logged_at = self._evaluated_at = 0
            self._stage_started = time.monotonic()
        else:
            pause_at = self._plan.pause_at
            self._advance_to(min(self.stage.budget, pause_at or self.stage.budget))
            if pause_at and self.stage.position < self.stage.budget and not self._called_off:
                self._note_pause(self._evaluate_alone(self._meta.final_eval_episodes, "final"))
                self._result.status = "paused"
                return
            self._close_tables()
        self._result.eval_returns = self._evaluate_alone(self._meta.final_eval_episodes, "final")
        self._result.eval_mean = mean_or_none(self._result.eval_returns)
        if self._plan.pause_at:
            self._note_pause(self._result.eval_returns)

    def _advance_to(self, end: int) -> None:
        """Advance the stage to `end`, and leave a checkpoint there or wherever it is interrupted."""
        log_every = self._interval(self._meta.log_frequency, parts=100)
        evaluate_every = self._interval(self._meta.eval_frequency, parts=10) if self._meta.rigorous_eval else None
        try:
            while True:
                if self.stage.position >= _next_multiple(self._logged_at, log_every):
                    self._log_row()
                if evaluate_every and self.stage.position >= _next_multiple(self._evaluated_at, evaluate_every):
                    self._log_evaluation()
                if self.stage.position >= end or self._called_off:
                    break
                self._attend_to_clock()
                due = (_next_multiple(self.stage.position, every) for every in (log_every, evaluate_every) if every)
                self._advance_a_slice(min(end, *due))
        except Interrupted:
            if self._stages.are_open:  # else they were saved before they were closed
                self._checkpoint()
            raise
        self._checkpoint()

    def _advance_a_slice(self, until: int) -> None:
        self.stage.advance(until, time.monotonic() + min(SLICE_SECONDS, self._meta.checkpoint_seconds))
        self._metrics.add_episodes(self.stage.take_episodes())
        if self._metrics.recent_return is None and self.stage.name == "train":
            self._evaluator.note_no_episode(self.stage.position)

    def _interval(self, frequency: int | None, parts: int) -> int:
        """The spec's frequencies count in the unit of its budget, which is that of the `train` stage."""
        return frequency if frequency and self.stage.name == "train" else max(self.stage.budget // parts, 1)

    def _attend_to_clock(self) -> None:
        if self._link.stop_requested():
            raise Interrupted
        now = time.monotonic()
        if now - self._saved >= self._meta.checkpoint_seconds:
            self._checkpoint()
        if now - self._reported >= SLICE_SECONDS:
            self._reported = now
            self._metrics.flush()
            self._report_progress()
        self._stopwatch.lap("logging")

    def _report_progress(self) -> None:
        stage, result = self.stage, self._result
        standing = (stage.position, stage.budget, self._stage_seconds(), self._metrics.recent_return)
        self._link.report(Progress(result.trial, result.session, "running", *standing, stage.name, stage.unit))

    def _close_tables(self) -> None:
        """Give the final policy its row and its chance to be the best.

        This comes after the last checkpoint, so an extended run has no trace of where its first budget ended.
        """
        if self._logged_at != self.stage.position:
            self._log_row()
        if self._meta.rigorous_eval and self._evaluated_at != self.stage.position:
            self._log_evaluation()
        self._metrics.flush()
        self._policies.write(sound_policy_state(self.stage))
        self._stopwatch.lap("saving")

    def _log_row(self) -> None:
        row = self._metrics.add_row(self.stage, self._stage_seconds())
        self._logged_at = self.stage.position
        log.debug("%s", row)
        if not self._meta.rigorous_eval and self._metrics.has_enough_episodes:
            self._policies.consider(self.stage, self._metrics.recent_return)
        if self._events:
            self._events.write(row, self.stage.name)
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
            self._called_off = True

    def _log_evaluation(self) -> None:
        score = mean_or_none(self._evaluate_in_training())
        self._evaluated_at = self.stage.position
        if score is not None:
            row = self._metrics.add_evaluation(self.stage, self._stage_seconds(), score)
            self._policies.consider(self.stage, score)
            if self._events:
                self._events.write(row, "eval")

    def _evaluate_in_training(self) -> list[float]:
        """Evaluate beside the training environment or, if it cannot be open twice, in its place."""
        episodes = self._meta.rigorous_eval
        if not self._takes_turns:
            try:
                return self._evaluate(sound_policy_state(self.stage), episodes, "periodic")
            except (InputError, EnvError) as error:
                self._takes_turns = True
                log.warning("%s. In case it cannot be open twice, training closes its copy for each evaluation", error)
        if self._saved_at != (self._index, self.stage.position):
            self._checkpoint()
        with preserved_global_random():
            returns = self._evaluate_alone(episodes, "periodic")
            self._stages.reopen()
            self._stages.load((self._checkpoints.load() or {})["stages"])
        self._stopwatch.lap("evaluating")
        return returns

    def _evaluate_alone(self, episodes: int, purpose: str) -> list[float]:
        """Close the stages first, since their environment may hold a device."""
        policy = sound_policy_state(self.stage)
        self._stages.close()
        return self._evaluate(policy, episodes, purpose)

    def _evaluate(self, policy: State | None, episodes: int, purpose: str) -> list[float]:
        returns = self._evaluator.returns(policy, episodes, purpose)
        self._stopwatch.lap("evaluating")
        return returns

    def _note_pause(self, returns: list[float]) -> None:
        self._result.pauses[str(self._plan.pause_at)] = {
            "eval_mean": mean_or_none(returns),
            "recent_return": self._metrics.recent_return,
            "total_reward_ma": self._metrics.average(self.stage),
        }

    def _stage_seconds(self) -> float:
        return time.monotonic() - self._stage_started

    def _update_result(self) -> None:
        result = self._result
        result.frames, result.engine = self.stage.position, self.stage.engine
        result.exact_resume &= all(stage.exact_resume for stage in self._stages)
        result.best_score, result.recent_return = self._policies.best_score, self._metrics.recent_return
        if result.best_score is None and not self._meta.rigorous_eval:  # too few episodes, so the latest is the best
            result.best_score = result.recent_return
        result.total_reward_ma = self._metrics.average(self.stage)
        result.wall_t = round(time.monotonic() - self._started, 3)
        result.profile = {activity: round(seconds, 4) for activity, seconds in self._stopwatch.seconds.items()}
        result.operators = dict(sum((Counter(stage.operator_seconds()) for stage in self._stages), Counter()))

    def _checkpoint(self) -> None:
        # First, since handing over its state may begin a stage, or show that it cannot be resumed exactly.
        stages = [stage.state_dict() for stage in self._stages[: self._index + 1]]
        latest = sound_policy_state(self.stage)
        self._update_result()
        self._checkpoints.save({"stages": stages, **self._state_dict()})
        self._policies.write(latest)
        self._result.write(self._plan.prepath)
        log.log(DETAIL, "saved at %d; recent return %s", self.stage.position, self._metrics.recent_return)
        self._link.saved()
        self._saved, self._saved_at = time.monotonic(), (self._index, self.stage.position)
        self._stopwatch.lap("saving")

    def _state_dict(self) -> State:
        return {
            "logged_at": self._logged_at,
            "evaluated_at": self._evaluated_at,
            "journal": self._metrics.state_dict(),
            "best": self._policies.state_dict(),
            "random": global_random_state(),
            "exact_resume": self._result.exact_resume,
            "seconds": {
                "session": self._result.wall_t,
                "stage": self._stage_seconds(),
                "profile": self._result.profile,
            },
        }

    def _restore(self) -> None:
        state = self._checkpoints.load()
        if state is None:
            if self._policies.written:
                raise LabError(
                    f"its checkpoints are gone, and a new start would replace its policies. {WARM_START_ADVICE}"
                )
            self.stage.begin()
            self._stopwatch.lap("starting")
            self._checkpoint()  # so that there is always a good one to go back to
            return
        require_parts(state, PARTS, "the session")
        require_parts(state["random"].keys() - {"cuda"}, ("python", "numpy", "torch"), "the generators")
        require_parts(state["seconds"], ("session", "stage", "profile"), "the clocks")
        self._stages.load(state["stages"])
        self._index = len(state["stages"]) - 1
        self._saved_at = (self._index, self.stage.position)
        self._logged_at, self._evaluated_at = state["logged_at"], state["evaluated_at"]
        self._policies.load_state_dict(state["best"])
        self._metrics.load_state_dict(state["journal"])
        self._result.exact_resume = state["exact_resume"] and not self._plan.edited
        if not state["exact_resume"]:
            log.info("%s was already marked as not exact; its log says why", self._plan.prepath.stem)
        if self._plan.edited:
            log.log(DETAIL, "this resume is not exact, as %s changed", ", ".join(self._plan.edited))
        set_global_random_state(state["random"])  # last, since putting an environment back may draw from it
        self._restore_clocks(state["seconds"])
        self._update_result()
        self._result.write(self._plan.prepath)
        log.info("resumed after %d of %d %s", self.stage.position, self.stage.budget, self.stage.unit)

    def _restore_clocks(self, seconds: State) -> None:
        self._stopwatch.lap("starting")
        for activity, spent in seconds["profile"].items():
            self._stopwatch.seconds[activity] += spent
        self._saved = time.monotonic()
        self._started, self._stage_started = self._saved - seconds["session"], self._saved - seconds["stage"]


def _next_multiple(position: int, interval: int) -> int:
    return (position // interval + 1) * interval
