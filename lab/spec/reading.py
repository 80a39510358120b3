"""From a file or a dict to a spec that is ready for the schema."""

import itertools
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lab.spec.loading import load, name_of
from lab.spec.names import as_name, find_name, suggest
from lab.spec.overrides import Settings, parse_settings, with_values
from lab.spec.placeholders import fill_placeholders, find_placeholders
from lab.spec.scalars import as_text
from lab.spec.upgrade import is_slm_lab, upgrade
from lab.spec.zoo.entry import with_budget
from lab.spec.zoo.hints import sb3_hint
from lab.util.errors import InputError, naming
from lab.util.paths import check_name

logger = logging.getLogger(__name__)

MAX_COMBINATIONS = 1_000
_MAX_LABEL_BYTES = 60  # of the part of a variant's label that goes into names
_USUAL_PATHS = {
    "env": "env.name",
    "max_frame": "env.max_frame",
    "algo": "agent.algorithm.name",
    "algorithm": "agent.algorithm.name",
    "gamma": "agent.algorithm.gamma",
    "lr": "agent.net.optim_spec.lr",
}


@dataclass(frozen=True)
class RawSpec:
    """A spec in the lab's own form, not yet validated. `data` includes `name`; `source` is for messages."""

    name: str
    data: dict[str, Any]
    source: str
    from_slm_lab: bool
    variant: str | None = None  # its label among the spec's `variants`
    variant_keys: tuple[str, ...] = ()  # that any of those sets
    family: str = ""  # the spec's name, without what tells its combinations apart


def read_specs(spec: str | Path | Mapping[str, Any], name: str | None = None, settings: Settings = ()) -> list[RawSpec]:
    """Read a file, a shipped spec or a dict: one result for each of its `variants` with each of its `spec_params`."""
    values = parse_settings(settings)
    load_with = partial(load, spec, name, values)
    name, data, source, document = load_with()
    with naming(source):
        values = _without_others_placeholders(values, data, document)
        placeholders = find_placeholders(data)
        chosen = None if "variant" in placeholders else values.pop("variant", None)
        variants = _variants(data.pop("variants", None), values)
        combinations = _combinations(data.pop("spec_params", None), values, len(variants))
    resolved, waits = [], "extends" in data
    for variant, parameters in itertools.product(variants, combinations):
        if waits:  # each combination extends a spec of its own
            data = load_with(variant.settings | parameters | values).data
            data = {key: value for key, value in data.items() if key not in ("variants", "spec_params")}
            placeholders = [*dict.fromkeys(placeholders + find_placeholders(data))]
        with naming(source):
            resolved.append(_resolve(name, data, variant, parameters, values, placeholders, source))
    with naming(source):
        specs = _of_variant(chosen, _named_apart([raw for raw, _ in resolved]))
    for notice in dict.fromkeys(notice for _, notices in resolved for notice in notices):
        logger.warning("%s: %s", name, notice)
    return specs


def read_spec(spec: str | Path | Mapping[str, Any], name: str | None = None, settings: Settings = ()) -> RawSpec:
    """As `read_specs`, for callers that can take only one spec."""
    return first_of(read_specs(spec, name, settings))


def first_of(specs: list[RawSpec]) -> RawSpec:
    first = specs[0]
    if len(specs) > 1:
        block, keys = ("spec_params", "their keys") if first.variant is None else ("variants", "`variant`")
        message = "%s stands for %d specs through its %s. Taking %s; set %s to choose another."
        logger.warning(message, first.source, len(specs), block, first.name, keys)
    return first


def _without_others_placeholders(values: dict[str, Any], data: Mapping[str, Any], document: Any) -> dict[str, Any]:
    """One command line often serves all the specs of a file, though only some of them have a given placeholder."""
    if not values:
        return values
    unused = [key for key in find_placeholders(document) if key in values and key not in find_placeholders(data)]
    for key in unused:
        logger.warning("--set %s has no effect: only other specs in the file have ${%s}.", key, key)
    return {key: value for key, value in values.items() if key not in unused}


class _Variant(NamedTuple):
    label: str | None
    settings: dict[str, Any]
    keys: tuple[str, ...] = ()  # that any variant sets


def _variants(block: Any, values: Mapping[str, Any]) -> list[_Variant]:
    if block is None:
        return [_Variant(None, {})]
    if not (isinstance(block, dict) and block):
        raise InputError(f"variants: should map each label to its settings, as {{dotted key: value}} (found {block!r})")
    for label, settings in block.items():
        if not str(label).strip():
            raise InputError("variants: a label cannot be empty")
        if not isinstance(settings, dict | None):
            raise InputError(f"variants: {label!r} should be {{dotted key: value}}, or {{}} (found {settings!r})")
    keys = tuple(sorted({str(key) for settings in block.values() for key in settings or {}}))
    for key in values.keys() & keys:
        logger.warning("--set %s takes the place of the variants' own values for it.", key)
    return [_Variant(str(label), dict(settings or {}), keys) for label, settings in block.items()]


def _of_variant(label: Any, specs: list[RawSpec]) -> list[RawSpec]:
    if label is None:
        return specs
    labels = dict.fromkeys(raw.variant for raw in specs if raw.variant is not None)
    if (found := find_name(str(as_text(label)), labels)) is None:
        raise InputError(f"--set variant: there is no variant {label!r}; {suggest(str(label), labels)}")
    return [raw for raw in specs if raw.variant == found]


def _combinations(spec_params: Any, values: Mapping[str, Any], variants: int) -> list[dict[str, Any]]:
    spec_params = spec_params or {}
    if not (isinstance(spec_params, dict) and all(isinstance(each, list) and each for each in spec_params.values())):
        raise InputError(f"spec_params: should map each placeholder to a list of values (found {spec_params!r})")
    options = {key: [values[key]] if key in values else listed for key, listed in spec_params.items()}
    if variants * math.prod(map(len, options.values())) > MAX_COMBINATIONS:
        blocks = "spec_params" if variants == 1 else "variants and spec_params"
        raise InputError(f"{blocks}: there may be at most {MAX_COMBINATIONS:,} combinations")
    return [dict(zip(options, combination, strict=True)) for combination in itertools.product(*options.values())]


def _resolve(
    name: str,
    data: dict[str, Any],
    variant: _Variant,
    parameters: dict[str, Any],
    values: dict[str, Any],
    placeholders: list[str],
    source: str,
) -> tuple[RawSpec, list[str]]:
    """A variant's settings are applied as `--set` values are, before those."""
    source = source if variant.label is None else f"{source}, variant {variant.label!r}"
    fillers = {key: value for key, value in variant.settings.items() if key in placeholders} | parameters | values
    if missing := [key for key in find_placeholders([data, variant.settings]) if key not in fillers]:
        options = " ".join(f"--set {key}=VALUE" for key in missing)
        raise InputError(f"there is no value for {', '.join(f'${{{key}}}' for key in missing)}; add {options}")
    if twice := variant.settings.keys() & parameters.keys():
        raise InputError(f"variants: {variant.label!r} sets {min(twice)}, which spec_params lists too; keep one")
    family = _as_name(data.get("name", name))[:_MAX_LABEL_BYTES]
    name = name_of(fill_placeholders({"name": data.get("name", name)}, fillers), name)
    if variant.label is not None:
        name += "_" + (_as_name(variant.label).encode()[:_MAX_LABEL_BYTES].decode(errors="ignore") or "variant")
    name += "".join(f"_{_as_name(value)}" for value in parameters.values())
    if "env" in placeholders and "env" in fillers and "env" not in parameters and "${env}" not in str(data.get("name")):
        name += f"_{_short_env_name(fillers['env'])}"
    own = {key: value for key, value in fill_placeholders(variant.settings, fillers).items() if key not in placeholders}
    given = {key: value for key, value in values.items() if key not in (*placeholders, *parameters)}
    _refuse_stray_values(own, f"variants: {variant.label!r} sets")
    _refuse_stray_values(given, "--set")
    overrides = {key: value for key, value in own.items() if key not in given} | given
    data = fill_placeholders(data, fillers) | {"name": name}
    from_slm_lab, dropped = is_slm_lab(data), _dropped_keys(data, own)
    data, notices = upgrade(data, overrides) if from_slm_lab else (with_values(data, overrides), [])
    if dropped:
        notices.append(
            f"variant {variant.label!r} drops {', '.join(dropped)}: only dotted keys keep the rest of a block."
        )
    name = check_name(name_of(data, name))
    data = with_budget(data) | {"name": name}
    return RawSpec(name, data, source, from_slm_lab, variant.label, variant.keys, family), notices


def _dropped_keys(data: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """A variant that is written nested, as a spec is, replaces whole blocks."""
    blocks = [key for key, value in settings.items() if isinstance(value, dict) and isinstance(data.get(key), dict)]
    return [f"{block}.{key}" for block in blocks for key in data[block] if key not in settings[block]]


def _named_apart(specs: list[RawSpec]) -> list[RawSpec]:
    """Number the names that came out alike, letter case aside, since each stands for a folder."""
    named: dict[str, RawSpec] = {}
    for raw in specs:
        names = itertools.chain([raw.name], (f"{raw.name}_{number}" for number in itertools.count(2)))
        name = check_name(next(name for name in names if name.casefold() not in named))
        named[name.casefold()] = replace(raw, name=name, data=raw.data | {"name": name})
    return list(named.values())


def _refuse_stray_values(overrides: Mapping[str, Any], where: str) -> None:
    for key, value in overrides.items():
        if "." not in key and key != "name" and not (value is None or isinstance(value, Mapping)):
            if hint := sb3_hint(key):
                raise InputError(f"{where} {key}: {hint}")
            path = _USUAL_PATHS.get(key, "meta.seed")
            raise InputError(f"{where} {key}: the spec has no ${{{key}}}; give a dotted path, such as {path}")


def _as_name(value: Any) -> str:
    return as_name(str(as_text(value)))


def _short_env_name(env: Any) -> str:
    """ALE/Pong-v5 gives pong."""
    return _as_name(re.sub(r"^.*[/:]|-v\d+$", "", str(as_text(getattr(env, "__name__", env))))).lower()
