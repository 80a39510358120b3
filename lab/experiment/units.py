"""Settling `env.normalize_obs` and the scaling of rewards, where a spec leaves them unset."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lab.env.checking.diagnosis import SMALL, badly_scaled_features, badly_scaled_rewards
from lab.env.checking.probe import MOST_STEPS, Probe
from lab.env.config import USUAL_CLIP, EnvConfig
from lab.env.tasks.registry import find_spec, is_stock
from lab.experiment.schema import Spec
from lab.experiment.warm_starts import with_own_source
from lab.results.saved_spec import read_saved_spec
from lab.runtime.checkpoint import read_state
from lab.spec.search_space import flatten_search
from lab.spec.validation import validate
from lab.util.errors import LabError
from lab.util.paths import Prepath, user_path

log = logging.getLogger(__name__)

REWARD_KEYS = ("reward_scale", "normalize_reward", "clip_reward")


def with_measured_units(spec: Spec, probe: Probe, images: list[str]) -> Spec:
    """Turn on the normalisers that the spec leaves open and the environment needs, and say so."""
    assert spec.env is not None
    values: dict[str, Any] = {}
    notice = "%s: %s. That is too far from 1 to learn from, so env.%s is turned on; set it to false to prevent that"
    if _is_open(spec, "normalize_obs") and (features := badly_scaled_features(probe, images)):
        log.warning(notice, spec.name, "; ".join(features), "normalize_obs")
        values |= {"normalize_obs": True, "clip_obs": spec.env.clip_obs or USUAL_CLIP}
    if _is_open(spec, *REWARD_KEYS) and (rewards := badly_scaled_rewards(probe)):
        log.warning(notice, spec.name, rewards, "normalize_reward")
        values |= {"normalize_reward": True, "clip_reward": USUAL_CLIP}
        if (largest := max(map(abs, probe.rewards))) < SMALL:  # the normaliser's epsilon would drown them
            values["reward_scale"] = 10.0 ** -round(math.log10(largest))
        if _states_support(spec):
            log.warning("%s: agent.algorithm.v_min and v_max now bound returns in those normalised units", spec.name)
    elif _is_open(spec, *REWARD_KEYS) and not probe.episodes and len(probe.rewards) < MOST_STEPS:
        log.info(
            "%s: there was time to see only %d rewards. If later ones are far from 1, set env.normalize_reward",
            *(spec.name, len(probe.rewards)),
        )
    return _with_env(spec, values)


def with_saved_units(spec: Spec, saved: Mapping[str, Any]) -> Spec:
    """Fill what the spec leaves open from a saved run's `env` block."""
    if spec.env is None:
        return spec
    values: dict[str, Any] = {}
    if _is_open(spec, "normalize_obs"):
        values |= {"normalize_obs": saved.get("normalize_obs"), "clip_obs": spec.env.clip_obs or saved.get("clip_obs")}
    if _is_open(spec, *REWARD_KEYS):
        values |= {key: saved.get(key) for key in REWARD_KEYS}
    return with_plain_units(_with_env(spec, values))


def with_sources_units(spec: Spec) -> Spec:
    """A warm start's networks go on seeing what they were trained on."""
    if spec.agent.warm_start is None or spec.offline:
        return spec
    path = user_path(str(with_own_source(spec).agent.warm_start))
    policy: dict[str, Any] = {}
    saved: dict[str, Any] = {}
    with suppress(LabError, OSError):  # the dry run says what is wrong with a policy, which may come without its spec
        policy = read_state(path)
        saved = read_saved_spec(Prepath.parse(path)).data.get("env") or {}
    if policy.get("normaliser") is not None and not saved.get("normalize_obs"):  # as after learning offline
        saved |= {"normalize_obs": True, "clip_obs": saved.get("clip_obs") or USUAL_CLIP}
    if not any(map(saved.get, REWARD_KEYS)) and (scale := policy.get("rewards", {}).get("scale", 1)) != 1:
        saved["reward_scale"] = scale
    settled = with_saved_units(spec, saved)
    for key in ("normalize_obs", *REWARD_KEYS):
        if (value := getattr(settled.env, key, None)) and value != getattr(spec.env, key):
            log.info("env.%s is %s, as in the run that this one starts from", key, value)
    return settled


def with_plain_units(spec: Spec) -> Spec:
    """Whatever is still unset is off."""
    unset = [key for key in ("normalize_obs", "normalize_reward") if spec.env and getattr(spec.env, key) is None]
    return _with_env(spec, dict.fromkeys(unset, False))


def is_stock_env(env: EnvConfig) -> bool:
    """Published scores are for these as they are, so nothing is changed or said."""
    return all(map(is_stock, [find_spec(env.name).entry_point, *(wrapper.name for wrapper in env.wrappers)]))


def searched_paths(spec: Spec) -> set[str]:
    return {path.partition("__")[0] for path in flatten_search(spec.search or {})}


def _is_open(spec: Spec, *keys: str) -> bool:
    return all(getattr(spec.env, key) is None and f"env.{key}" not in searched_paths(spec) for key in keys)


def _states_support(spec: Spec) -> bool:
    config = spec.agent.algorithm
    fields = type(config).model_fields
    return any(getattr(config, key) != fields[key].default for key in fields.keys() & {"v_min", "v_max"})


def _with_env(spec: Spec, values: dict[str, Any]) -> Spec:
    if spec.env is None or not values:
        return spec
    valid = validate(EnvConfig, {"name": spec.env.name, **values}, f"{spec.name}: env")
    return spec.model_copy(update={"env": spec.env.model_copy(update={key: getattr(valid, key) for key in values})})
