"""The sessions of one configuration, on their way to a rung or to the end."""

from lab.experiment.scheduler import Scheduler
from lab.experiment.search.objective import Objective
from lab.experiment.session.plan import SessionPlan
from lab.results.session_result import SessionResult


class RunningTrial:
    def __init__(self, scheduler: Scheduler, plans: list[SessionPlan]) -> None:
        self._scheduler, self._plans = scheduler, plans
        self._results: dict[int, SessionResult] = {}
        self.rung: int | None = None  # where it is heading; None for the end

    def advance_to(self, rung: int | None) -> None:
        self.rung, self._results = rung, {}
        for plan in self._plans:
            self._scheduler.submit(plan, pause_at=rung)

    def add(self, result: SessionResult) -> None:
        self._results[result.session] = result

    @property
    def awaited(self) -> int:
        """How many of its sessions have yet to get there."""
        return len(self._plans) - len(self._results)

    @property
    def error(self) -> str | None:
        """One failed session fails the trial: leaving it out would flatter a configuration that diverges."""
        failed = [result for _, result in sorted(self._results.items()) if result.status == "failed"]
        return f"session {failed[0].session}: {failed[0].error}" if failed else None

    def scores(self, objective: Objective) -> list[float | None]:
        return [
            None if result.status == "failed" else objective.of_session(result, self._plans[session].prepath, self.rung)
            for session, result in sorted(self._results.items())
        ]

    def end(self, *, early: bool = False) -> None:
        """Have the trial analysed; if it ends `early`, its paused sessions are given up."""
        for plan in self._plans if early else ():
            self._scheduler.prune(plan)
        self._scheduler.finish_trial(self._plans)
