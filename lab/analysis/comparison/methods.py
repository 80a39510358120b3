"""Which experiments had the same task, and which the same method. Both follow from the spec alone."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath
from typing import Any

from lab.results.folder import is_number
from lab.spec.names import suggest
from lab.util.dicts import flatten, grouped, is_under, lookup
from lab.util.errors import InputError

Spec = dict[str, Any]

# These change what a return means, so scores are comparable only where they agree.
TASK_KEYS = ("env.name", "env.kwargs", "env.wrappers", "env.max_t", "env.atari", "eval_env")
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
EARLIER = "provenance.earlier"  # the settings that a fork had before it
# These lie under those, and yet change what learns.
LEARNING_KEYS = ("meta.distributed", EARLIER)
MAX_NAMED_SETTINGS = 3
# What the specs of an older release mean by lacking a key, where that is not "off".
_LATER_DEFAULTS = {"rescale_actions": True, "sequence_length": 64, "initial_alpha": 1.0}


def task_labels(specs: Sequence[Spec], by: Sequence[str] = ()) -> list[str]:
    """Label each experiment's environment and offline data. Two get the same label only if their tasks are the same."""
    kinds = [str(lookup(spec, "env.name") or "no environment") for spec in specs]
    varied = _varied_keys(specs, by)
    tasks = [
        {path: value for path, value in _settings(spec).items() if _is_task(path, varied)} | {"dataset": data}
        for spec, data in zip(specs, _dataset_names(specs), strict=True)
    ]
    return _labels(kinds, tasks, specs, scopes=kinds)


def method_labels(specs: Sequence[Spec], tasks: Sequence[str], by: Sequence[str] = ()) -> list[str]:
    """Label each experiment's method by the keys `by`, by its variant, or by its algorithm and what sets it apart.

    `Auto`, or a label that the user chose, may stand for other settings on each task, but never for two methods on one.
    """
    for key in by:
        if all(lookup(spec, key) is None for spec in specs):
            known = {path for spec in specs for path in flatten(spec)}
            raise InputError(f"--by {key}: no run's spec sets that key; {suggest(key, sorted(known))}")
    chosen = [
        ", ".join(_value_label(spec, key) for key in by) or lookup(spec, "provenance.variant") or _auto_label(spec)
        for spec in specs
    ]
    kinds = [str(label or lookup(spec, "agent.algorithm.name")) for label, spec in zip(chosen, specs, strict=True)]
    scopes = [task if label else "" for label, task in zip(chosen, tasks, strict=True)]
    if len(set(map(bool, scopes))) > 1:  # a variant may be named as the algorithm of a run that has none
        plain = {kind for kind, scope in zip(kinds, scopes, strict=True) if not scope}
        scopes = ["" if kind in plain else scope for kind, scope in zip(kinds, scopes, strict=True)]
    return _labels(kinds, method_settings(specs, by), specs, scopes)


def method_settings(specs: Sequence[Spec], by: Sequence[str] = ()) -> list[Spec]:
    """Return each spec by dotted path, less the task, the seed and what is incidental."""
    varied = _varied_keys(specs, by)

    def counts(path: str, spec: Spec) -> bool:
        is_data = _is_offline(spec) and is_under(path, DATA_KEYS)
        return path in LEARNING_KEYS or not (is_data or _is_task(path, varied) or is_under(path, INCIDENTAL_KEYS))

    return [{path: value for path, value in _settings(spec).items() if counts(path, spec)} for spec in specs]


def differing_keys(settings: Sequence[Spec]) -> list[str]:
    paths = sorted({path for each in settings for path in each})
    return [path for path in paths if len({_as_key(each, path) for each in settings}) > 1]


def _varied_keys(specs: Sequence[Spec], by: Sequence[str]) -> set[str]:
    """What a user compares by is part of the method, even a wrapper."""
    return {*by, *(key for spec in specs for key in lookup(spec, "provenance.variant_keys") or ())}


def _is_task(path: str, varied: Iterable[str]) -> bool:
    return path == "env.name" or (is_under(path, TASK_KEYS) and not is_under(path, varied))


def _value_label(spec: Spec, key: str) -> str:
    value = lookup(spec, key)
    return value if isinstance(value, str) else f"{key.rpartition('.')[2]}={json.dumps(value, ensure_ascii=False)}"


def _auto_label(spec: Spec) -> str | None:
    """Keys that were set over the recipe make it another method."""
    if (keys := lookup(spec, "provenance.auto")) is None:
        return None
    own = {path: lookup(spec, path) for path in keys if not is_under(path, INCIDENTAL_KEYS)}
    if len(own) > MAX_NAMED_SETTINGS:
        return None
    return f"Auto ({_detail(own, own)})" if own else "Auto"


def _detail(settings: Spec, paths: Iterable[str]) -> str:
    return ", ".join(f"{path}={json.dumps(settings.get(path), ensure_ascii=False)}" for path in paths)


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


def _labels(kinds: Sequence[str], settings: Sequence[Spec], specs: Sequence[Spec], scopes: Sequence[str]) -> list[str]:
    """Add to each kind the keys that differ within any one of its scopes or, if they are many, a spec's name."""
    labels = list(kinds)
    for kind, members in grouped(range(len(kinds)), kinds.__getitem__).items():
        rivals = grouped(members, scopes.__getitem__).values()
        paths = sorted({path for group in rivals for path in differing_keys([settings[index] for index in group])})
        alike = _alike(members, settings, paths)
        if len(_alike(members, settings, fewer := [path for path in paths if path != EARLIER])) == len(alike):
            paths = fewer
        taken: Counter[str] = Counter()
        for _, group in sorted(alike.items()):
            detail = _detail(settings[group[0]], paths)
            if len(paths) > MAX_NAMED_SETTINGS:
                name = min(str(specs[index]["name"]) for index in group)
                taken[name] += 1
                detail = name if taken[name] == 1 else f"{name} #{taken[name]}"
            for index in group:
                labels[index] = f"{kind} ({detail})" if detail else kind
    return labels


def _alike(members: list[int], settings: Sequence[Spec], paths: list[str]) -> dict[tuple[str, ...], list[int]]:
    return grouped(members, lambda index: tuple(_as_key(settings[index], path) for path in paths))


def _as_key(settings: Spec, path: str) -> str:
    """A switch that is off equals one that an older release's spec lacks, and 1 equals 1.0."""
    value = settings.get(path, _LATER_DEFAULTS.get(path.rpartition(".")[2]))
    return "" if value is None or value is False else json.dumps(float(value) if is_number(value) else value)


def _settings(spec: Spec) -> Spec:
    settings = {path: value for path, value in flatten(spec).items() if value not in (None, {}, [])}
    if "dataset.fingerprint" in settings:  # the same data may lie elsewhere
        settings.pop("dataset.path", None)
    return settings
