"""A session's own evaluations: periodic, at a pause, and final."""

import logging
import time
from functools import partial

from lab.env.actors import ActionTally, Actor
from lab.env.evaluation import has_time_limit, run_episodes
from lab.experiment.baselines import Episodes, baseline_actors, compare, returns_of
from lab.experiment.session.metrics_log import mean_or_none
from lab.experiment.session.plan import EVALUATION, Progress, SessionPlan, evaluation_seed, stop_if_asked
from lab.experiment.session.policies import build_policy
from lab.results.evaluations import Baseline
from lab.runtime.executors.base import Link
from lab.runtime.state import State
from lab.runtime.stopwatch import Stopwatch
from lab.util.errors import LabError
from lab.util.seeding import preserved_global_random

log = logging.getLogger(__name__)

LONG_EPISODE = 1_000  # steps


class Evaluator:
    def __init__(self, plan: SessionPlan, link: Link, stopwatch: Stopwatch) -> None:
        self._plan, self._link, self._stopwatch = plan, link, stopwatch
        self._env = plan.spec.evaluation_env
        self._warned = False

    def play(self, policy: State | None, episodes: int, purpose: str) -> Episodes:
        if policy is None or self._env is None or not episodes:
            return []
        with preserved_global_random():
            return self._play(build_policy(policy, trust=True), episodes, purpose)

    def play_final(self, policy: State | None) -> tuple[Episodes, dict[str, dict[str, int]]]:
        """Also count the actions that the policy takes."""
        if policy is None or self._env is None or not (episodes := self._plan.spec.meta.final_eval_episodes):
            return [], {}
        with preserved_global_random():
            actor = build_policy(policy, trust=True)
            tally = ActionTally(actor, actor.action_space)
            return self._play(tally, episodes, "final"), tally.counts()

    def score_best(self, best: State, final: Episodes) -> float | None:
        """Play an earlier policy on the episodes of the final evaluation, which stands whatever happens here."""
        try:
            return mean_or_none(returns_of(self.play(best, len(final), "final")))
        except LabError as error:
            log.warning("the best policy could not be scored: %s", error)
            return None

    def baselines(self, final: Episodes) -> dict[str, Baseline]:
        """Play `meta.baselines` on the episodes of the final evaluation."""
        if self._env is None or not final:
            return {}
        with preserved_global_random():
            actors = baseline_actors(self._plan.spec.meta.baselines, self._env)
            return compare(actors, lambda actor: self._play(actor, len(final), "final"), final)

    def _play(self, actor: Actor, episodes: int, purpose: str) -> Episodes:
        plan, started = self._plan, time.monotonic()
        assert self._env is not None

        def report(ended: int) -> None:
            standing = (ended, episodes, time.monotonic() - started, None, EVALUATION, "episodes")
            self._link.report(Progress(plan.prepath.trial or 0, plan.prepath.session or 0, "running", *standing))

        seed, stop = evaluation_seed(plan.spec.meta, purpose), partial(stop_if_asked, self._link)
        played = run_episodes(self._env, actor, episodes, seed, between_steps=stop, progress=report)
        self._stopwatch.lap("evaluating")
        return played

    def warn_if_endless(self, frames: int) -> None:
        """Say early, and once, what evaluation will cost if no episode ever ends."""
        spec, env = self._plan.spec, self._env
        if env is None or spec.offline or self._warned or frames < min(LONG_EPISODE * env.num_envs, spec.budget):
            return
        self._warned = True
        if (episodes := spec.meta.final_eval_episodes or spec.meta.rigorous_eval) and not has_time_limit(env):
            log.warning(
                "%s has no time limit, and no episode has ended in %d frames. If none ever does, evaluation will "
                "play %d of %d steps each. Set env.max_t or env.eval_max_t.",
                *(env.label, frames, episodes, env.eval_max_t),
            )
