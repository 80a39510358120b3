"""Which experiments had the same task, and which the same method. Both follow from the spec alone."""

import json
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from lab.results.folder import lookup
from lab.util.dicts import flatten

Spec = dict[str, Any]

# These change what a return means, so scores are comparable only where they agree.
TASK_KEYS = ("env.name", "env.kwargs", "env.wrappers", "env.max_t", "env.atari")
# These say which episodes a dataset holds. Offline they are part of the task; online, part of the method.
DATA_KEYS = (
    *("dataset.path", "dataset.fingerprint", "dataset.name_filter", "dataset.salvage", "dataset.shapes"),
    *("dataset.convention", "dataset.max_episode_steps", "dataset.max_episode_bytes"),
)
# These say where and how a run is carried out and logged, not what learns.
INCIDENTAL_KEYS = (
    *("name", "meta", "provenance", "search", "record", "agent.net.gpu", "agent.critic_net.gpu"),
    *("env.vector", "env.step_timeout", "env.info_metrics"),
)
MAX_NAMED_SETTINGS = 3


def task_labels(specs: Sequence[Spec], names: Sequence[str]) -> list[str]:
    """Label each experiment's environment and offline data. Two get the same label only if their tasks are the same."""
    kinds = [str(lookup(spec, "env.name") or "no environment") for spec in specs]
    tasks = [{path: value for path, value in _settings(spec).items() if _is_under(path, TASK_KEYS)} for spec in specs]
    tasks = [task | {"dataset": data} for task, data in zip(tasks, _dataset_names(specs), strict=True)]
    return _labels(kinds, tasks, names)


def method_labels(specs: Sequence[Spec], names: Sequence[str]) -> list[str]:
    """Label each experiment's method: its spec, less the task, the seed and `meta`."""
    kinds = [str(lookup(spec, "agent.algorithm.name")) for spec in specs]
    return _labels(kinds, [_method(spec) for spec in specs], names)


def _method(spec: Spec) -> Spec:
    left_out = (*TASK_KEYS, *INCIDENTAL_KEYS, *(DATA_KEYS if _is_offline(spec) else ()))
    return {path: value for path, value in _settings(spec).items() if not _is_under(path, left_out)}


def _dataset_names(specs: Sequence[Spec]) -> list[str | None]:
    """Name offline data after its file, wherever it is. Files of one name also get the start of their fingerprints."""
    identities: list[str | None] = []
    files: dict[str, str] = {}
    for spec in specs:
        identity = None
        if _is_offline(spec):
            paths = lookup(spec, "dataset.path")
            paths = [paths] if isinstance(paths, str) else paths
            identity = (lookup(spec, "dataset.fingerprint") or "")[:12] or " + ".join(paths)
            files.setdefault(identity, " + ".join(PureWindowsPath(path).name for path in paths))  # either slash
        identities.append(identity)
    taken = list(files.values())
    names = {identity: file if taken.count(file) == 1 else f"{file} {identity}" for identity, file in files.items()}
    return [identity and names[identity] for identity in identities]


def _is_offline(spec: Spec) -> bool:
    return lookup(spec, "dataset.max_step") is not None


def _labels(kinds: Sequence[str], settings: Sequence[Spec], names: Sequence[str]) -> list[str]:
    """Add to each kind what sets it apart from others of that kind or, if that is much, its experiments' names."""
    labels = []
    for kind, own in zip(kinds, settings, strict=True):
        others = {name: theirs for name, its, theirs in zip(names, kinds, settings, strict=True) if its == kind}
        paths = sorted(
            {path for theirs in others.values() for path in own | theirs if own.get(path) != theirs.get(path)}
        )
        if len(paths) <= MAX_NAMED_SETTINGS:
            details = [f"{path}={json.dumps(own.get(path), ensure_ascii=False)}" for path in paths]
        else:
            details = [name for name, theirs in others.items() if theirs == own]
        labels.append(f"{kind} ({', '.join(details)})" if details else kind)
    return labels


def _settings(spec: Spec) -> Spec:
    settings = {path: value for path, value in flatten(spec).items() if value not in (None, {}, [])}
    if "dataset.fingerprint" in settings:  # the same data may lie elsewhere
        settings.pop("dataset.path", None)
    return settings


def _is_under(path: str, keys: Sequence[str]) -> bool:
    return any(f"{path}.".startswith(f"{key}.") for key in keys)
