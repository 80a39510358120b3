"""Playing a spec's environment before it is trained on: in full view for `check`, and quietly for a new run."""

import logging
import multiprocessing
import textwrap
from collections.abc import Iterator
from statistics import fmean

from lab.agent.observations import Observations
from lab.env.checking import diagnosis
from lab.env.checking.diagnosis import field_name, old_api_advice, span
from lab.env.checking.probe import Probe, play, play_apart
from lab.env.config import EnvConfig
from lab.env.evaluation import has_time_limit
from lab.env.spaces import space_leaves
from lab.env.tasks.registry import registered_only_here
from lab.experiment.schema import Spec
from lab.experiment.session.task import cause_of
from lab.experiment.units import is_stock_env, with_measured_units, with_plain_units
from lab.spec.trust import import_paths
from lab.util.errors import InputError
from lab.util.formatting import format_count, format_number
from lab.util.imports import importable_elsewhere
from lab.util.tracebacks import showing_own_frames

log = logging.getLogger(__name__)
verdict = logging.getLogger("lab.verdict")  # the command line shows it last

CHECK_SECONDS, TRAIN_SECONDS = 10.0, 2.0
STEP_SECONDS = 10.0  # after which a new run's probe gives up on a step


@showing_own_frames()
def with_verdict(spec: Spec) -> Spec:
    """Log what the environment gives and what is wrong with it, and return the spec as it would be trained."""
    if spec.env is None:
        return spec
    probe, findings = _play_or_refuse(spec.env, spec.name), []
    if not is_stock_env(spec.env):
        spec = _settled(spec, probe)
        findings += [*diagnosis.outside_space(probe), *_findings(spec, probe)]
        findings += [] if spec.env is None or has_time_limit(spec.env) else diagnosis.endless_episodes(probe)
    if held_out := _held_out(spec):
        other = _play_or_refuse(held_out, f"{spec.name}'s eval_env")
        faults = [*diagnosis.outside_space(other), *diagnosis.ignored_seed(other)]
        findings += [f"in eval_env, {each}" for each in faults if each not in findings and not is_stock_env(held_out)]
    verdict.info("%s", "\n".join(_description(spec, probe)))
    for finding in findings:
        verdict.warning("%s", finding)
    count = f"{format_count(len(findings), 'finding')} to look into" if findings else "nothing looks wrong"
    verdict.info("Verdict: %s can be trained; %s.", spec.name, count)
    return with_plain_units(spec)


def probed(spec: Spec) -> Spec:
    """Return the spec with its normalisers settled. Whatever goes wrong is left for the sessions to meet and log."""
    if spec.env is None or spec.offline:
        return with_plain_units(spec)
    probe = _play_briefly(spec.env, f"{spec.env.label} could not be probed, so its scales are taken as they are")
    if probe is not None and space_leaves(probe.observation_space):
        spec = _settled(spec, probe)
        for finding in _findings(spec, probe):  # sessions see for themselves to misfits and endless episodes
            log.warning("%s: %s", spec.name, finding)
    if held_out := _held_out(spec):
        _play_briefly(held_out, "eval_env could not be played, so evaluations may fail")
    return with_plain_units(spec)


def _held_out(spec: Spec) -> EnvConfig | None:
    return spec.evaluation_env if spec.eval_env else None


def _play_or_refuse(env: EnvConfig, name: str) -> Probe:
    try:
        return _play_aside(env, CHECK_SECONDS, quiet=False)
    except Exception as error:
        raise InputError(f"{name} cannot be played: {cause_of(error)}{old_api_advice(error)}") from error


def _play_briefly(env: EnvConfig, if_it_fails: str) -> Probe | None:
    hasty = env.model_copy(update={"step_timeout": min(env.step_timeout or STEP_SECONDS, STEP_SECONDS)})
    try:
        return None if is_stock_env(env) else _play_aside(hasty, TRAIN_SECONDS, quiet=True)
    except Exception as error:
        log.debug("the probe of %s failed", env.label, exc_info=True)
        if not isinstance(error, InputError):  # which the dry run is about to raise
            log.warning("%s: %s", if_it_fails, _brief(error))
        return None


def _play_aside(env: EnvConfig, seconds: float, quiet: bool) -> Probe:
    """Play a user's environment in another process, if that can build it."""
    is_local = not all(map(importable_elsewhere, import_paths(env.model_dump(mode="json"))))
    if is_local or is_stock_env(env) or registered_only_here(str(env.name)) or multiprocessing.current_process().daemon:
        return play(env, seconds)
    return play_apart(env, seconds, quiet)


def _brief(error: Exception) -> str:
    return cause_of(error).partition("\n")[0] + old_api_advice(error)


def _images(spec: Spec, probe: Probe) -> list[str]:
    return list(Observations(probe.observation_space, convolutional=spec.agent.convolutional).images)


def _settled(spec: Spec, probe: Probe) -> Spec:
    return with_measured_units(spec, probe, _images(spec, probe)) if spec.agent.learns_online else spec


def _findings(spec: Spec, probe: Probe) -> Iterator[str]:
    env, images = spec.env, _images(spec, probe)
    yield from diagnosis.ignored_seed(probe)
    yield from diagnosis.constant_features(probe, images)
    yield from diagnosis.small_codes(probe, images)
    if env is None or not spec.agent.learns_online:
        return
    yield from diagnosis.features_beyond_normalising(probe, images)
    if not env.normalize_obs:
        for feature in diagnosis.badly_scaled_features(probe, images):
            yield f"{feature}, a scale too far from 1 to learn from: set env.normalize_obs to true"
    scaled = env.normalize_reward or env.reward_scale or env.clip_reward
    if not scaled and (rewards := diagnosis.badly_scaled_rewards(probe)):
        yield f"{rewards}, a scale too far from 1 to learn from: set env.normalize_reward to true, or env.reward_scale"
    elif not env.reward_scale and 0 < max(map(abs, probe.rewards)) < diagnosis.DROWNED:
        yield f"rewards run from {span(probe.rewards, probe.rewards)}, too small to normalise: set env.reward_scale"


def _description(spec: Spec, probe: Probe) -> Iterator[str]:
    steps, leaves = len(probe.rewards), space_leaves(probe.observation_space)
    rows = {
        field_name(path): f"{span(seen.low, seen.high)} in {_short(leaves[path])}" for path, seen in probe.parts.items()
    }
    rows |= {
        "action": _short(probe.action_space),
        "reward": span(probe.rewards, probe.rewards),
        "episodes": "none ended",
    }
    if lengths := [episode["length"] for episode in probe.episodes]:
        mean = format_number(fmean(episode["total_reward"] for episode in probe.episodes))
        rows["episodes"] = f"{len(lengths)} ended, of length {min(lengths)} to {max(lengths)} and mean return {mean}"
    rows["speed"] = f"{float(f'{steps / max(probe.seconds, 1e-6):.2g}'):,g} steps a second"
    yield f"{spec.env and spec.env.label}, over {steps:,} random steps:"
    yield from (f"  {name:<{max(map(len, rows)) + 2}}{text}" for name, text in rows.items())


def _short(space: object) -> str:
    return textwrap.shorten(str(space), 200, placeholder=" ...")
