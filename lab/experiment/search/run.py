"""The `search` mode: explore, confirm the best, and write the winner."""

import logging
from contextlib import suppress
from typing import Any

from lab.experiment import saved_spec
from lab.experiment.experiment import Experiment
from lab.experiment.scheduler import Scheduler
from lab.experiment.schema import Spec
from lab.experiment.search import confirmation
from lab.experiment.search.ledger import Ledger
from lab.experiment.search.objective import Objective
from lab.experiment.search.space import Space, trial_spec
from lab.util.errors import InputError
from lab.util.paths import SPEC_SUFFIX

WINNER = "best"  # as in best_spec.json

log = logging.getLogger(__name__)


def check_search(spec: Spec, strict: bool) -> None:
    """Raise InputError if the spec cannot be searched; unless `strict`, only warn."""
    try:
        if spec.name.lower() == WINNER:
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
    objective, ledger = Objective(spec), Ledger.open(prepath)
    ledger.objective, ledger.direction = objective.description, objective.direction
    try:
        _explore_and_confirm(experiment, objective, ledger)
    except BaseException:
        for record in ledger.trials:
            record.status = "interrupted" if record.status == "running" else record.status
        with suppress(OSError):  # the disk may be what failed
            ledger.save(prepath)
        raise
    ledger.best = confirmation.choose_winner(ledger, objective)
    ledger.save(prepath)
    path = prepath.folder / f"{WINNER}{SPEC_SUFFIX}"
    if ledger.best is None:
        path.unlink(missing_ok=True)  # the winner from before the search was extended
        return None
    winner = trial_spec(spec, ledger.best.params).with_meta(seed=None, max_trial=1)
    saved_spec.write_spec(path, winner, experiment.provenance | {"mode": "train"})
    return ledger.best.model_dump()


def _explore_and_confirm(experiment: Experiment, objective: Objective, ledger: Ledger) -> None:
    from lab.experiment.search.exploration import Exploration  # it imports Optuna, which checking does not need

    spec, space = experiment.spec, Space(experiment.spec)
    count = confirmation.finalist_count(spec, space)
    sessions = space.trials * spec.sessions_per_trial + count * confirmation.rerun_sessions(spec)
    with Scheduler(experiment, sessions) as scheduler:
        Exploration(experiment, scheduler, space, objective, ledger).run()
        finalists = confirmation.choose_finalists(ledger, objective, count)
        ledger.save(experiment.prepath)
        if finalists:
            log.info("Confirming trials %s on new seeds", ", ".join(str(each.trial) for each in finalists.values()))
        ledger.confirmation = confirmation.confirm(spec, scheduler, objective, finalists)
