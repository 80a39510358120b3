"""Rerunning a search's best trials on seeds that had no part in choosing them."""

from lab.experiment.scheduler import Scheduler
from lab.experiment.schema import Spec
from lab.experiment.search.objective import Objective
from lab.experiment.search.space import Space, trial_spec
from lab.experiment.search.trial import RunningTrial
from lab.results import layout
from lab.results.search_record import Rerun, SearchRecord, TrialRecord, Winner
from lab.util.seeding import derive_seed

DEFAULT_FINALISTS = 3
FEWEST_SESSIONS = 3


def finalist_count(spec: Spec, space: Space) -> int:
    asked = spec.meta.search_confirmation.trials
    return min(DEFAULT_FINALISTS * space.is_sampled if asked is None else asked, space.trials)


def rerun_sessions(spec: Spec) -> int:
    """Return how many sessions confirm a trial with this spec. Those of a Hogwild trial are its workers."""
    if spec.meta.distributed:
        return spec.meta.max_session
    return spec.meta.search_confirmation.sessions or max(spec.meta.max_session, FEWEST_SESSIONS)


def choose_finalists(search: SearchRecord, objective: Objective, count: int) -> dict[int, TrialRecord]:
    """Return the best finished trials, by the numbers of their reruns, which follow the search's own."""
    finalists = {}
    for record in _ranked(search, objective)[:count]:
        if record.rerun_as is None:
            record.rerun_as = max(max(each.trial, each.rerun_as or 0) for each in search.trials) + 1
        finalists[record.rerun_as] = record
    return finalists


def confirm(spec: Spec, scheduler: Scheduler, objective: Objective, finalists: dict[int, TrialRecord]) -> list[Rerun]:
    assert spec.meta.seed is not None
    seed = derive_seed(spec.meta.seed, "confirmation")  # an extended search reaches the reruns' trial numbers too
    eval_seed = None if spec.meta.eval_seed is None else derive_seed(spec.meta.eval_seed, "confirmation")
    trials = {}
    for number, record in finalists.items():
        tuned = trial_spec(spec, record.params)
        tuned = tuned.with_meta(seed=seed, eval_seed=eval_seed, max_session=rerun_sessions(tuned))
        trials[number] = RunningTrial(scheduler, scheduler.plan_trial(tuned, number, layout.CONFIRMATION))
        trials[number].advance_to(None)
    for result in scheduler.results():
        trials[result.trial].add(result)
        if not trials[result.trial].awaited:
            trials[result.trial].end()
    reruns = []
    for number, trial in trials.items():
        scores = trial.scores(objective)
        score = None if trial.error else objective.of_trial(scores)
        reruns.append(Rerun(trial=finalists[number].trial, rerun_as=number, scores=scores, score=score))
    return reruns


def choose_winner(search: SearchRecord, objective: Objective) -> Winner | None:
    """Return the finished trial that did best when rerun, or, without reruns, in the search."""
    confirmed = {rerun.trial: rerun.score for rerun in search.confirmation}
    ranking = objective.ranked(_ranked(search, objective), lambda record: confirmed.get(record.trial))
    if not ranking:
        return None
    best = ranking[0]
    return Winner(trial=best.trial, params=best.params, score=best.score, confirmed_score=confirmed.get(best.trial))


def _ranked(search: SearchRecord, objective: Objective) -> list[TrialRecord]:
    return objective.ranked((record for record in search.trials if record.status == "done"), lambda each: each.score)
