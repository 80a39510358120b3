"""Where a session stands, and how that is saved and restored."""

import logging
import time
from collections import Counter

from lab.experiment.session.logs import DETAIL
from lab.experiment.session.metrics_log import MetricsLog
from lab.experiment.session.plan import SessionPlan
from lab.experiment.session.policies import PolicyKeeper, sound_policy_state
from lab.experiment.session.stages import OpenStages
from lab.results.session_result import SessionResult
from lab.runtime.checkpoint import WARM_START_ADVICE, Checkpoints
from lab.runtime.stage import Stage
from lab.runtime.state import State, require_parts
from lab.runtime.stopwatch import Stopwatch
from lab.util.errors import LabError
from lab.util.seeding import global_random_state, set_global_random_state

log = logging.getLogger(__name__)

PARTS = ("stages", "logged_at", "evaluated_at", "journal", "best", "random", "exact_resume", "seconds")


class SessionState:
    """All that a session's checkpoint holds. Saving also writes its policies and its result."""

    def __init__(self, plan: SessionPlan, stages: OpenStages, result: SessionResult, stopwatch: Stopwatch) -> None:
        self._plan, self._stopwatch, self._checkpoints = plan, stopwatch, Checkpoints(plan.prepath)
        self.stages, self.result = stages, result
        self.metrics = MetricsLog(plan.prepath, stages, evaluates=plan.spec.meta.rigorous_eval > 0)
        self.policies = PolicyKeeper(plan.prepath)
        self._index = 0  # of the stage that is running
        self.logged_at = self.evaluated_at = 0  # its positions
        self._saved_at = (0, 0)  # the stage and the position of the last checkpoint
        self._started = self._stage_started = time.monotonic()

    @property
    def stage(self) -> Stage:
        return self.stages[self._index]

    @property
    def is_saved(self) -> bool:
        return self._saved_at == (self._index, self.stage.position)

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def stage_seconds(self) -> float:
        return time.monotonic() - self._stage_started

    def begin_next_stage(self) -> None:
        self._index += 1
        self.logged_at = self.evaluated_at = 0
        self._stage_started = time.monotonic()
        self.stage.begin()

    def update_result(self) -> None:
        result = self.result
        result.frames, result.engine = self.stage.position, self.stage.engine
        result.exact_resume &= all(stage.exact_resume for stage in self.stages)
        result.best_score, result.recent_return = self.policies.best_score, self.metrics.recent_return
        if result.best_score is None and not self._plan.spec.meta.rigorous_eval:
            result.best_score = result.recent_return  # too few episodes, so the latest policy is the best
        result.total_reward_ma = self.metrics.average(self.stage)
        result.wall_t = round(self.seconds(), 3)
        result.profile = {activity: round(seconds, 4) for activity, seconds in self._stopwatch.seconds.items()}
        result.operators = dict(sum((Counter(stage.operator_seconds()) for stage in self.stages), Counter()))

    def save(self) -> None:
        # First, since a stage may find here that it cannot be resumed exactly.
        stages = [stage.state_dict() for stage in self.stages[: self._index + 1]]
        latest = sound_policy_state(self.stage)
        self.update_result()
        state = {
            "stages": stages,
            "logged_at": self.logged_at,
            "evaluated_at": self.evaluated_at,
            "journal": self.metrics.state_dict(),
            "best": self.policies.state_dict(),
            "random": global_random_state(),
            "exact_resume": self.result.exact_resume,
            "seconds": {"session": self.result.wall_t, "stage": self.stage_seconds(), "profile": self.result.profile},
        }
        self._checkpoints.save(state)
        self._saved_at = (self._index, self.stage.position)
        self.policies.write(latest)
        self.result.write(self._plan.prepath)
        log.log(DETAIL, "saved at %d; recent return %s", self.stage.position, self.metrics.recent_return)

    def restore(self) -> bool:
        """Load the last checkpoint, and tell whether there was one."""
        state = self._checkpoints.load()
        if state is None:
            if self.policies.written:
                raise LabError(
                    f"its checkpoints are gone, and a new start would replace its policies. {WARM_START_ADVICE}"
                )
            return False
        require_parts(state, PARTS, "the session")
        require_parts(state["random"].keys() - {"cuda"}, ("python", "numpy", "torch"), "the generators")
        require_parts(state["seconds"], ("session", "stage", "profile"), "the clocks")
        self.stages.load(state["stages"])
        self._index = len(state["stages"]) - 1
        self._saved_at = (self._index, self.stage.position)
        self.logged_at, self.evaluated_at = state["logged_at"], state["evaluated_at"]
        self.policies.load_state_dict(state["best"])
        self.metrics.load_state_dict(state["journal"])
        self.result.exact_resume = state["exact_resume"] and not self._plan.edited
        if not state["exact_resume"]:
            log.info("%s was already marked as not exact; its log says why", self._plan.prepath.stem)
        if self._plan.edited:
            log.log(DETAIL, "this resume is not exact, as %s changed", ", ".join(self._plan.edited))
        set_global_random_state(state["random"])  # last, since restoring an environment may draw from it
        self._restore_clocks(state["seconds"])
        self.update_result()
        self.result.write(self._plan.prepath)
        log.info("resumed after %d of %d %s", self.stage.position, self.stage.budget, self.stage.unit)
        return True

    def reopen_stages(self) -> None:
        """Build the closed stages again, as they were last saved."""
        self.stages.reopen()
        self.stages.load((self._checkpoints.load() or {})["stages"])

    def _restore_clocks(self, seconds: State) -> None:
        self._stopwatch.lap("starting")
        for activity, spent in seconds["profile"].items():
            self._stopwatch.seconds[activity] += spent
        now = time.monotonic()
        self._started, self._stage_started = now - seconds["session"], now - seconds["stage"]
