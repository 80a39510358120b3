"""From a file or a dict to a spec that is ready for the schema."""

import itertools
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.spec.jobs import is_job_list
from lab.spec.lookup import find_spec_file
from lab.spec.names import find_name, suggest
from lab.spec.overrides import Settings, parse_settings, with_values
from lab.spec.parsing import Repeat, parse_file, refuse_repeats
from lab.spec.placeholders import fill_placeholders, find_placeholders
from lab.spec.scalars import as_text
from lab.spec.upgrade import is_slm_lab, upgrade
from lab.util.errors import InputError, naming
from lab.util.paths import check_name

logger = logging.getLogger(__name__)

MAX_COMBINATIONS = 1_000
_BLOCKS = ("agent", "env", "meta", "search", "dataset", "record", "world_model")


@dataclass(frozen=True)
class RawSpec:
    """A spec in the lab's own form, not yet validated. `data` includes `name`; `source` is for messages."""

    name: str
    data: dict[str, Any]
    source: str
    from_slm_lab: bool


def read_specs(spec: str | Path | Mapping[str, Any], name: str | None = None, settings: Settings = ()) -> list[RawSpec]:
    """Read a file, a shipped spec or a dict: one result, or one for each combination of the spec's `spec_params`."""
    repeats: list[Repeat] = []
    if isinstance(spec, Mapping):
        document, source, default_name = with_values(spec, {}), "the spec", name or "spec"
    else:
        path = find_spec_file(spec)
        document, source, default_name = parse_file(path, repeats), str(path), path.stem
    values = parse_settings(settings)
    with naming(source):
        specs = _specs_in(document, default_name)
        name = _choose(specs, name)
    source = f"{source} ({name})" if len(specs) > 1 else source
    data = dict(specs[name])
    repeats = [repeat for repeat in repeats if repeat.path[0] == name or repeat.path[0] not in specs]
    if not is_slm_lab(data):
        refuse_repeats(source, repeats)
    for repeat in repeats:
        logger.warning("%s: %s is a duplicate key; as in SLM Lab, its last value holds.", name, repeat.location)
    with naming(source):
        values = _without_others_placeholders(values, data, document)
        combinations = _combinations(data.pop("spec_params", None), values)
        resolved = [_resolve(name, data, parameters, values, source) for parameters in combinations]
    for notice in dict.fromkeys(notice for _, notices in resolved for notice in notices):
        logger.warning("%s: %s", name, notice)
    return [raw for raw, _ in resolved]


def read_spec(spec: str | Path | Mapping[str, Any], name: str | None = None, settings: Settings = ()) -> RawSpec:
    """As `read_specs`, for callers that can take only one spec."""
    first, *others = read_specs(spec, name, settings)
    if others:
        message = "%s stands for %d specs through its spec_params. Taking %s; set their keys to choose another."
        logger.warning(message, first.source, len(others) + 1, first.name)
    return first


def _specs_in(document: Any, default_name: str) -> dict[str, Any]:
    if not document:
        raise InputError("it is empty; a spec needs at least `agent` and `env`")
    if not isinstance(document, dict):
        raise InputError(f"a spec is a mapping with the keys `agent` and `env` (found {str(document)[:60]!r})")
    # Keys that start with an underscore hold YAML anchors; editors put $schema.
    entries = {key: value for key, value in document.items() if not str(key).startswith(("_", "$"))}
    if is_job_list(entries):
        raise InputError("it is a job file, which is given alone, with no name or mode")
    holds_specs = any(map(_has_blocks, entries.values()))
    if not holds_specs or any(key in _BLOCKS and not _has_blocks(value) for key, value in entries.items()):
        return {_name_of(entries, default_name): entries}
    return {key: value for key, value in entries.items() if isinstance(value, dict)}


def _has_blocks(value: Any) -> bool:
    return isinstance(value, dict) and any(str(key).lower() in _BLOCKS for key in value)


def _name_of(data: Mapping[str, Any], default: str) -> str:
    name = as_text(data.get("name", default))
    if not isinstance(name, str):
        raise InputError(f"name: should be text (found {name!r})")
    return name


def _choose(specs: Mapping[str, Any], name: str | None) -> str:
    if name is None:
        if len(specs) > 1:
            raise InputError(f"it holds {len(specs)} specs, so name one of them: {', '.join(specs)}")
        return next(iter(specs))
    if (found := find_name(name, specs)) is None:
        raise InputError(f"it holds no spec named {name!r}; {suggest(name, specs)}")
    return found


def _without_others_placeholders(values: dict[str, Any], data: Mapping[str, Any], document: Any) -> dict[str, Any]:
    """One command line often serves all the specs of a file, though only some of them have a given placeholder."""
    if not values:
        return values
    unused = [key for key in find_placeholders(document) if key in values and key not in find_placeholders(data)]
    for key in unused:
        logger.warning("--set %s has no effect: only other specs in the file have ${%s}.", key, key)
    return {key: value for key, value in values.items() if key not in unused}


def _combinations(spec_params: Any, values: Mapping[str, Any]) -> list[dict[str, Any]]:
    spec_params = spec_params or {}
    if not (isinstance(spec_params, dict) and all(isinstance(each, list) and each for each in spec_params.values())):
        raise InputError(f"spec_params: should map each placeholder to a list of values (found {spec_params!r})")
    options = {key: [values[key]] if key in values else listed for key, listed in spec_params.items()}
    combinations = list(itertools.islice(itertools.product(*options.values()), MAX_COMBINATIONS + 1))
    if len(combinations) > MAX_COMBINATIONS:
        raise InputError(f"spec_params: there may be at most {MAX_COMBINATIONS:,} combinations")
    return [dict(zip(options, combination, strict=True)) for combination in combinations]


def _resolve(
    name: str, data: dict[str, Any], parameters: dict[str, Any], values: dict[str, Any], source: str
) -> tuple[RawSpec, list[str]]:
    placeholders = find_placeholders(data)
    if missing := [key for key in placeholders if key not in parameters | values]:
        options = " ".join(f"--set {key}=VALUE" for key in missing)
        raise InputError(f"there is no value for {', '.join(f'${{{key}}}' for key in missing)}; add {options}")
    name = _name_of(fill_placeholders({"name": data.get("name", name)}, parameters | values), name)
    name += "".join(f"_{_as_name(value)}" for value in parameters.values())
    if "env" in placeholders and "env" not in parameters and "${env}" not in str(data.get("name")):
        name += f"_{_short_env_name(values['env'])}"
    overrides = {key: value for key, value in values.items() if key not in placeholders and key not in parameters}
    _refuse_stray_values(overrides)
    data = fill_placeholders(data, parameters | values) | {"name": name}
    from_slm_lab = is_slm_lab(data)
    data, notices = upgrade(data, overrides) if from_slm_lab else (with_values(data, overrides), [])
    name = check_name(_name_of(data, name))
    return RawSpec(name, data | {"name": name}, source, from_slm_lab), notices


def _refuse_stray_values(overrides: Mapping[str, Any]) -> None:
    for key, value in overrides.items():
        if "." not in key and key != "name" and not (value is None or isinstance(value, Mapping)):
            path = {"env": "env.name", "max_frame": "env.max_frame", "seed": "meta.seed"}.get(key, "meta.seed")
            raise InputError(f"--set {key}: the spec has no ${{{key}}}; give a dotted path, such as {path}")


def _as_name(value: Any) -> str:
    return re.sub(r"[^\w.+-]+", "_", str(as_text(value))).strip("_")


def _short_env_name(env: Any) -> str:
    """ALE/Pong-v5 gives pong."""
    return _as_name(re.sub(r"^.*[/:]|-v\d+$", "", str(as_text(getattr(env, "__name__", env))))).lower()
