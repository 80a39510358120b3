"""What may differ between a saved run and the command that resumes it."""

import logging
from dataclasses import replace
from typing import Any

from lab.experiment.request import Request
from lab.experiment.result import SessionResult
from lab.experiment.saved_spec import SavedSpec, package_versions
from lab.experiment.schema import Spec
from lab.experiment.search import confirmation
from lab.runtime.checkpoint import WARM_START_ADVICE, Checkpoints
from lab.spec.overrides import with_values
from lab.spec.validation import fault_list, validate
from lab.util.dicts import flatten
from lab.util.errors import InputError
from lab.util.paths import Prepath

log = logging.getLogger(__name__)

MAY_GROW = ("env.max_frame", "dataset.max_step", "meta.max_session", "meta.max_trial")
MAY_CHANGE = (
    "agent.algorithm.gpu",
    "agent.net.gpu",
    "agent.critic_net.gpu",
    "dataset.path",  # the fingerprint tells whether it is the same data
    "env.vector",
    "env.step_timeout",
    "meta.engine",
    "meta.executor",
    "meta.threads",
    "meta.checkpoint_seconds",
    "meta.search_resources.cpu",
    "meta.search_resources.gpu",
)
SETTLED_AT_START = ("meta.seed", "meta.log_frequency", "meta.eval_frequency", "dataset.fingerprint")  # unless given


def resumed_spec(saved: SavedSpec, request: Request, searching: bool) -> Spec:
    """Return the saved spec with the request's changes. Refuse, by name, any that would make it another run."""
    request.trust.require(saved.data, saved.path)
    before = validate(Spec, saved.data, str(saved.path))
    old, new = flatten(before.to_dict()), flatten(_with_data_found(_wanted(saved, request), before).to_dict())
    changes, faults = {}, []
    for path in sorted(old.keys() | new.keys()):
        was, wanted = old.get(path), new.get(path)
        if was == wanted or _stays_as_saved(path, old, new, searching, before.budget_path):
            continue
        grows = path in MAY_GROW and not (path == "meta.max_session" and before.meta.distributed)
        if path in MAY_CHANGE or (grows and was and wanted and wanted > was):
            changes[path] = wanted
        else:
            rule = "can only grow" if grows else "cannot change"
            faults.append(f"{path} {rule} when a run is resumed (saved {was!r}, found {wanted!r})")
    if faults:
        raise fault_list(str(saved.path.parent), faults)
    for path, value in changes.items():
        log.info("%s goes from %s to %s", path, old.get(path), value)
    _warn_of_other_versions(saved.provenance.get("versions", {}))
    return before.with_values(changes)


def require_extensible(experiment: Prepath, saved: SavedSpec, spec: Spec) -> None:
    """Refuse a larger budget that a finished session has no checkpoint to go on to, before anything is changed."""
    if spec.budget == validate(Spec, saved.data, str(saved.path)).budget:
        return
    for folder in (experiment.folder, experiment.folder / confirmation.SUBFOLDER):
        for result in SessionResult.read_all(folder):
            session = replace(experiment, folder=folder).for_trial(result.trial).for_session(result.session)
            if result.status == "done" and Checkpoints(session).load() is None:
                raise InputError(f"{session} cannot be extended: its checkpoints are gone. {WARM_START_ADVICE}")


def _wanted(saved: SavedSpec, request: Request) -> Spec:
    if request.raw is None:
        return validate(Spec, with_values(saved.data, request.settings), str(saved.path))
    earlier = saved.provenance.get("settings", {})
    if kept := [path for path in earlier if path not in request.settings]:
        log.info("the run's earlier --set values still hold for %s", ", ".join(kept))
    raw = request.over(earlier)
    request.trust.require(raw.data, saved.path)  # the earlier settings come from the folder too
    return validate(Spec, raw.data, raw.source)


def _with_data_found(wanted: Spec, before: Spec) -> Spec:
    """A relative path that leads nowhere from here was meant from where the run began, as the saved one says."""
    if (dataset := wanted.dataset) is None or before.dataset is None:
        return wanted
    here = dataset.absolute()
    path = here.path if here == dataset or here.is_there() else before.dataset.path
    return wanted.model_copy(update={"dataset": dataset.model_copy(update={"path": path})})


def _stays_as_saved(path: str, old: dict[str, Any], new: dict[str, Any], searching: bool, budget: str) -> bool:
    unused = not searching and path.startswith(("search.", "meta.search_", "meta.max_trial"))
    unset = path in SETTLED_AT_START and new.get(path) is None
    # A schedule written with ${max_frame} moves with the budget, but an extended run keeps its schedules.
    follows_budget = path.startswith("agent.") and (old.get(path), new.get(path)) == (old[budget], new.get(budget))
    pinned = path == "agent.warm_start" and old[path] and new[path]  # saved as a file, and given as a run
    return path == "name" or bool(pinned) or unused or unset or follows_budget


def _warn_of_other_versions(then: dict[str, str]) -> None:
    now = package_versions()
    if changed := [f"{name} {old} (now {now[name]})" for name, old in then.items() if now.get(name, old) != old]:
        log.warning("the run began with %s, so it may not go on exactly as it would have", ", ".join(changed))
