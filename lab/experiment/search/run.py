"""The `search` mode: explore, confirm the best, and write the winner."""

import logging
from contextlib import suppress
from typing import Any

from lab.experiment.experiment import Experiment
from lab.experiment.scheduler import Scheduler
from lab.experiment.schema import Spec
from lab.experiment.search import confirmation
from lab.experiment.search.objective import Objective
from lab.experiment.search.space import Space, trial_spec
from lab.results import layout
from lab.results.saved_spec import write_spec
from lab.results.search_record import SearchRecord
from lab.util.errors import InputError

log = logging.getLogger(__name__)


def check_search(spec: Spec, strict: bool) -> None:
    """Raise InputError if the spec cannot be searched; unless `strict`, only warn."""
    try:
        if spec.name.lower() == layout.WINNER:
            raise InputError(f"a search cannot be named {spec.name!r}: its winner would be saved over its own spec")
        Objective(spec)
        Space(spec).check()
    except InputError as error:
        if strict:
            raise
        log.warning("this spec can be trained, but not searched: %s", error)


def run_search(experiment: Experiment) -> dict[str, Any] | None:
    """Run the experiment's search, or what is left of it. Return the winner, or None if no trial finished."""
    spec, prepath = experiment.spec, experiment.prepath
    objective, search = Objective(spec), SearchRecord.read(prepath)
    search.objective, search.direction = objective.description, objective.direction
    try:
        _explore_and_confirm(experiment, objective, search)
    except BaseException:
        for record in search.trials:
            record.status = "interrupted" if record.status == "running" else record.status
        with suppress(OSError):  # the disk may be what failed
            search.write(prepath)
        raise
    search.best = confirmation.choose_winner(search, objective)
    search.write(prepath)
    path = prepath.folder / layout.WINNER_SPEC
    if search.best is None:
        path.unlink(missing_ok=True)  # the winner from before the search was extended
        return None
    if search.best.score is None:
        log.warning("no session gave a value of %s, so trial %d wins by default", objective.metric, search.best.trial)
    winner = trial_spec(spec, search.best.params).with_meta(seed=None, eval_seed=None, max_trial=1)
    write_spec(path, winner.to_dict(), experiment.provenance | {"mode": "train"})
    return search.best.model_dump()


def _explore_and_confirm(experiment: Experiment, objective: Objective, search: SearchRecord) -> None:
    from lab.experiment.search.exploration import Exploration  # it imports Optuna, which checking does not need

    spec, space = experiment.spec, Space(experiment.spec)
    search.planned, count = space.trials, confirmation.finalist_count(spec, space)
    sessions = space.trials * spec.sessions_per_trial + count * confirmation.rerun_sessions(spec)
    with Scheduler([experiment], sessions) as scheduler:
        Exploration(experiment, scheduler, space, objective, search).run()
        finalists = confirmation.choose_finalists(search, objective, count)
        search.write(experiment.prepath)
        if finalists:
            reruns = ", ".join(f"trial {each.trial} as trial {rerun}" for rerun, each in finalists.items())
            log.info("Running the best again on new seeds: %s", reruns)
        search.confirmation = confirmation.confirm(spec, scheduler, objective, finalists)
