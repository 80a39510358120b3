"""What may differ between a saved run and the command that resumes it."""

import logging
import math
from typing import Any

from lab.experiment.auto import as_in_run
from lab.experiment.datasets import with_data_found
from lab.experiment.experiment import code_digests, settings_to_save
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.experiment.search.space import Space
from lab.experiment.units import with_saved_units
from lab.results import layout
from lab.results.saved_spec import SavedSpec, package_versions
from lab.results.search_record import SearchRecord
from lab.results.session_result import SessionResult
from lab.runtime.checkpoint import WARM_START_ADVICE, Checkpoints
from lab.spec.kwargs import as_plain_json
from lab.spec.overrides import with_values
from lab.spec.validation import fault_list, validate
from lab.util.dicts import flatten, is_under, lookup
from lab.util.errors import InputError
from lab.util.paths import Prepath

log = logging.getLogger(__name__)

MAY_CHANGE = (
    "agent.algorithm.gpu",
    "agent.net.gpu",
    "agent.critic_net.gpu",
    "dataset.path",  # the fingerprint tells whether it is the same data
    "env.vector",
    "env.step_timeout",
    "eval_env.vector",
    "eval_env.step_timeout",
    "meta.tags",
    "meta.engine",
    "meta.executor",
    "meta.threads",
    "meta.checkpoint_seconds",
    "meta.snapshot_frequency",
    "meta.tensorboard",
    "meta.trackers",
    "meta.search_resources.cpu",
    "meta.search_resources.gpu",
)
# Unless they are given:
SETTLED_AT_START = ("meta.seed", "meta.eval_seed", "meta.log_frequency", "meta.eval_frequency", "dataset.fingerprint")
SCHEDULE_FRAMES = ("_spec.frame", "_spec.step_size", "_spec.start_step", "_spec.end_step")


def resumed_spec(experiment: Prepath, saved: SavedSpec, request: Request, searching: bool) -> Spec:
    """Return the saved spec with the request's changes. Refuse, by name, any that would make it another run."""
    request.require_trust(saved.data, saved.path)
    before = validate(Spec, saved.data, str(saved.path))
    asked = wanted_spec(saved, request, before)
    old, new = (flatten(as_plain_json(each.to_dict())) for each in (before, asked))
    least, given = _least_sizes(experiment, before, searching), _newly_set(saved, request)
    changes, faults = {}, []
    for path in sorted(old.keys() | new.keys()):
        was, wanted = old.get(path), new.get(path)
        if was == wanted or means_no_change(path, wanted, searching):
            continue
        if not is_under(path, given) and stays_as_saved(path, old, new, before, saved):
            log.info("%s stays as saved: %s", path, was)
        elif may_change(path, was, wanted) or (path in least and was and wanted and wanted >= min(was, least[path])):
            changes[path] = wanted
        else:
            rule = f"can only grow from the {least[path]} reached" if path in least else "cannot change"
            faults.append(f"{path} {rule} when a run is resumed (saved {was!r}, found {wanted!r})")
    if faults:
        raise fault_list(str(saved.path.parent), faults)
    for path, value in changes.items():
        log.info("%s goes from %s to %s", path, old.get(path), value)
    _warn_of_other_versions(saved.provenance.get("versions", {}))
    return before.with_values(changes)


def wanted_spec(saved: SavedSpec, request: Request, before: Spec) -> Spec:
    """Return the spec that the request asks for, with what it leaves open as the saved run settled it."""
    wanted = with_data_found(_wanted(saved, request), before, Prepath.parse(saved.path).for_experiment())
    return with_saved_units(wanted, saved.data.get("env") or {})


def require_extensible(experiment: Prepath, saved: SavedSpec, spec: Spec) -> None:
    """Refuse a larger budget that a finished session has no checkpoint to go on to, before anything is changed."""
    if spec.budget == validate(Spec, saved.data, str(saved.path)).budget:
        return
    for run in (experiment, layout.confirmation(experiment)):
        for result in SessionResult.read_all(run.folder):
            session = run.for_trial(result.trial).for_session(result.session)
            if result.status == "done" and result.budget < spec.budget and Checkpoints(session).load() is None:
                raise InputError(f"{session} cannot be extended: its checkpoints are gone. {WARM_START_ADVICE}")


def first_budget(saved: SavedSpec, spec: Spec) -> dict[str, int]:
    """Return what an extended run's provenance keeps, so that the command which extended it can be given again."""
    first = saved.provenance.get("first_budget", lookup(saved.data, spec.budget_path))
    return {} if first == spec.budget else {"first_budget": first}


def edited_code(saved: SavedSpec, spec: Spec) -> tuple[str, ...]:
    """Return the user's modules that have changed since the run began, and warn of them."""
    now = code_digests(spec)
    edited = tuple(name for name, digest in saved.provenance.get("code", {}).items() if now.get(name, digest) != digest)
    if edited:
        log.warning("the code in %s was edited since the run began, so resuming it is not exact", ", ".join(edited))
    return edited


def _least_sizes(experiment: Prepath, spec: Spec, searching: bool) -> dict[str, int]:
    """Return the keys that set how much work there is, each with the value that covers what has been begun."""
    results = SessionResult.read_all(experiment.folder)
    least = {spec.budget_path: max((min(result.frames, result.budget) for result in results), default=0)}
    if spec.offline and spec.env and spec.env.max_frame:  # which has no bearing on it
        least["env.max_frame"] = 0
    if not spec.meta.distributed:
        least["meta.max_session"] = max((result.session + 1 for result in results), default=0)
    if searching:
        grid_points = Space(spec).trials // spec.meta.max_trial
        least["meta.max_trial"] = math.ceil(len(SearchRecord.read(experiment).trials) / grid_points)
    return least


def _newly_set(saved: SavedSpec, request: Request) -> list[str]:
    """Return the paths that this command sets otherwise than the earlier ones did."""
    earlier = saved.provenance.get("settings", {})
    return [path for path, value in settings_to_save(request).items() if earlier.get(path) != value]


def _wanted(saved: SavedSpec, request: Request) -> Spec:
    if request.raw is None:
        return validate(Spec, as_in_run(with_values(saved.data, request.settings), saved.data), str(saved.path))
    earlier = saved.provenance.get("settings", {})
    if kept := [path for path in earlier if path not in request.settings]:
        log.info("the run's earlier --set values still hold for %s", ", ".join(kept))
    raw = request.over(earlier)
    request.require_trust(raw.data, saved.path)  # the earlier settings come from the folder too
    return validate(Spec, as_in_run(raw.data, saved.data), raw.source)


def may_change(path: str, was: Any, wanted: Any) -> bool:
    """An id's `native` vector form is another environment, with a state and episodes of its own."""
    return path in MAY_CHANGE and not (path.endswith(".vector") and "native" in (was, wanted))


def means_no_change(path: str, wanted: Any, searching: bool) -> bool:
    only_for_search = path.startswith(("search.", "meta.search_", "meta.max_trial")) and path not in MAY_CHANGE
    return (only_for_search and not searching) or (path in SETTLED_AT_START and wanted is None)


def stays_as_saved(path: str, old: dict[str, Any], new: dict[str, Any], before: Spec, saved: SavedSpec) -> bool:
    """Tell whether a SPEC may differ here, though nobody asked for a change."""
    # A schedule written with ${max_frame}, or RL Zoo's, moves with the budget, but an extended run keeps its schedules.
    follows_budget = path.endswith(SCHEDULE_FRAMES) and any(
        _is_same_share(old.get(path), budget, new.get(path), new.get(before.budget_path))
        for budget in (before.budget, saved.provenance.get("first_budget", before.budget))
    )
    pinned = path == "agent.warm_start" and old[path] and new[path]  # saved as a file, and given as a run
    return path == "name" or bool(pinned) or follows_budget


def _is_same_share(frame: Any, budget: Any, other_frame: Any, other_budget: Any) -> bool:
    """Each frame may have been rounded."""
    if not (frame and other_frame and other_budget) or budget == other_budget:
        return False
    return bool(abs(frame / budget - other_frame / other_budget) <= 0.5 / budget + 0.5 / other_budget)


def _warn_of_other_versions(then: dict[str, str]) -> None:
    now = package_versions()
    if changed := [f"{name} {old} (now {now[name]})" for name, old in then.items() if now.get(name, old) != old]:
        log.warning("the run began with %s, so it may not go on exactly as it would have", ", ".join(changed))
