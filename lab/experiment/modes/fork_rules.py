"""What a fork may change. Anything else, and a change that would have no effect, is refused by name."""

import logging
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

from lab.agent.config import AgentConfig
from lab.agent.schedules import Schedule
from lab.experiment.modes.resuming import MAY_CHANGE, may_change, means_no_change, stays_as_saved, wanted_spec
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.results.saved_spec import SavedSpec
from lab.spec.validation import fault_list
from lab.util.dicts import flatten, is_under

log = logging.getLogger(__name__)

_TRAINING_KEYS = (  # of a network's block; the others say what it is made of, or how it starts
    *("optim_spec.*", "lr_scheduler_spec*", "loss_spec.*", "clip_grad_val", "img_pad", "gpu"),
    *("update_type", "update_frequency", "polyak_coef"),
)
_OPTIMISER_KIND = ("optim_spec.name", "optim_spec.lookahead")
_FREE = ("name", "meta.*", "env.max_frame", "dataset.max_step")
_FREE_IN_ALGORITHMS = ("agent.algorithm.*", "agent.memory.*", "agent.net.*", "agent.critic_net.*")
_FIXED = (
    *("meta.seed", "meta.trial", "meta.session", "meta.distributed", "meta.max_trial", "meta.search_[sobc]*"),
    *("agent.algorithm.name", "agent.memory.name", "agent.memory.max_size", "agent.memory.kwargs*"),
)
_POINTS = 1000  # at which two schedules are compared


def forked_spec(before: Spec, saved: SavedSpec, request: Request) -> Spec:
    """Return the parent's spec with the request's changes."""
    wanted = wanted_spec(saved, request, before)
    old, new = flatten(before.to_dict()), flatten(wanted.to_dict())
    kept = {
        path: old.get(path)
        for path in changed_paths(before, wanted)
        if not is_under(path, request.settings)
        if means_no_change(path, new.get(path), searching=False) or stays_as_saved(path, old, new, before, saved)
    }
    spec = wanted.model_copy(update={"search": None}).with_values(kept)
    faults = [f"{path} cannot change in a fork, which is one trial" for path in request.settings if _is_search(path)]
    if faults := faults + list(_faults(before, spec)):
        raise fault_list(str(saved.path.parent), faults)
    new = flatten(spec.to_dict())
    for path in changed_paths(before, spec):
        log.info("%s goes from %s to %s", path, old.get(path), new.get(path))
    return spec


def changed_paths(before: Spec, after: Spec) -> list[str]:
    paths = _differences(before.to_dict(), after.to_dict())
    return [path for path in paths if path != "name" and not _is_search(path)]


def history(before: Spec, spec: Spec, saved: SavedSpec, frame: int) -> dict[str, str]:
    """Return the provenance that tells a fork from a run which had its settings all along."""
    old = flatten(before.to_dict())
    left = ", ".join(f"{path.removeprefix('agent.')}={old.get(path)}" for path in learning_changes(before, spec))
    told = "; ".join(filter(None, [saved.provenance.get("earlier"), left and f"{left} until {frame}"]))
    return {"earlier": told} if told else {}


def require_effect(before: Spec, spec: Spec, reached: list[int], source: str) -> None:
    """Refuse a budget below what the sessions have `reached`, and changes that concern only what lies behind them."""
    changes = learning_changes(before, spec)
    furthest, faults = max(reached), []
    if spec.budget < furthest:
        faults.append(f"{spec.budget_path} can only grow from the {furthest} reached (found {spec.budget})")
    elif changes and spec.budget == furthest:
        faults.append(f"{', '.join(changes)} would have no effect, as the budget is spent; raise {spec.budget_path}")
    elif changes:
        share = spec.processes_per_session  # each of Hogwild's workers counts its own frames
        faults += _past_changes(before, spec, furthest // share, spec.budget // share)
    if faults:
        raise fault_list(source, faults)


def learning_changes(before: Spec, spec: Spec) -> list[str]:
    return [path for path in changed_paths(before, spec) if path.startswith("agent.") and path not in MAY_CHANGE]


def _faults(before: Spec, spec: Spec) -> Iterator[str]:
    old, new = flatten(before.to_dict()), flatten(spec.to_dict())
    agents = [each.agent for each in (before, spec) if isinstance(each.agent, AgentConfig)]
    free = (*_FREE, *_FREE_IN_ALGORITHMS) if agents else _FREE
    for path in changed_paths(before, spec):
        was, wanted = old.get(path), new.get(path)
        if may_change(path, was, wanted):
            continue
        if path == "meta.max_session":
            allowed = wanted < was and not spec.meta.distributed  # type: ignore[operator]
        elif path == "meta.rigorous_eval":
            allowed = bool(was and wanted)  # it decides what the eval table and the best score mean
        elif path.startswith(("eval_env", "env.eval_max_t", "meta.eval_seed")):
            allowed = not spec.meta.rigorous_eval  # or scores from other episodes would compete for `best`
        elif path.startswith("record"):
            allowed = spec.record is None
        else:
            allowed = _matches(path, free) and not _matches(path, _FIXED)
        if not allowed:
            yield f"{path} cannot change in a fork (saved {was!r}, found {wanted!r})"
        if path == "agent.algorithm.name":
            return  # every default has changed with it
    if agents:
        yield from dict.fromkeys(_network_faults(*agents))
    if spec.record and _leads_outside(spec.record.folder):
        yield "record.folder lies outside the run, where a fork would write over its parent; add --set record=null"


def _network_faults(before: AgentConfig, after: AgentConfig) -> Iterator[str]:
    """Networks are compared as they are built, since one block's keys may override another's."""
    built = {"net": (before.actor, after.actor), "critic_net": (before.critic, after.critic)}
    changed = {}
    for block, nets in built.items():
        old, new = (flatten(net.model_dump(mode="json", exclude={"use_same_optim"})) for net in nets)
        changed[block] = _differences(old, new)
        path = f"agent.{block if after.critic_net else 'net'}"
        for key in changed[block]:
            if key in _OPTIMISER_KIND or not _matches(key, _TRAINING_KEYS):
                yield f"{path}.{key} cannot change in a fork (saved {old.get(key)!r}, found {new.get(key)!r})"
    for key in _differences(before.net.model_dump(mode="json"), after.net.model_dump(mode="json")):
        in_effect = key.removeprefix("actor_").removeprefix("critic_")
        if in_effect.startswith("optim_spec.") and not any(changed.values()):
            yield f"agent.net.{key} would have no effect, as the actor and the critic have optimisers of their own"
        elif key.startswith("optim_spec.") and not any(key in keys for keys in changed.values()):
            yield f"agent.net.{key} would have no effect, as actor_optim_spec or critic_optim_spec takes its place"
        elif after.critic_net and in_effect == key and key not in changed["critic_net"]:
            log.warning("agent.net.%s changes the actor alone; the critic has agent.critic_net.%s", key, key)


def _past_changes(before: Spec, spec: Spec, start: int, end: int) -> Iterator[str]:
    frames = [start + (end - start) * point // _POINTS for point in range(_POINTS + 1)]
    for block in ("algorithm", "memory"):
        for key, new in getattr(spec.agent, block):
            old = getattr(getattr(before.agent, block), key, None)
            if isinstance(old, Schedule) and isinstance(new, Schedule):
                is_past = all(old.at(frame) == new.at(frame) for frame in frames)
            else:
                is_past = key == "training_start_step" and max(old or 0, new) <= start
            if is_past and old != new:
                yield f"agent.{block}.{key} would have no effect, as it changes nothing after {start:,}"


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    old, new = flatten(old), flatten(new)
    return [path for path in sorted(old.keys() | new.keys()) if old.get(path) != new.get(path)]


def _is_search(path: str) -> bool:
    return path.partition(".")[0] == "search"


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def _leads_outside(folder: str) -> bool:
    path = PurePath(folder)
    return "://" in folder or folder.startswith("~") or path.is_absolute() or ".." in path.parts
