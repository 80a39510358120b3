"""`import`: a run that holds the policy of a model which Stable-Baselines3 saved."""

import hashlib
import logging
from pathlib import Path
from typing import Any

from lab.agent.config import AgentConfig
from lab.agent.observations import Observations
from lab.agent.policy.saved import policy_state, smallest
from lab.agent.policy.units import stated_units
from lab.agent.sb3.archive import Archive
from lab.agent.sb3.fitting import feature_order, require_actions, require_observations, saved_shape, stacked_frames
from lab.agent.sb3.hyperparameters import spec_of
from lab.agent.sb3.networks import Networks
from lab.agent.sb3.normaliser import VecNormalize
from lab.agent.training.assembly import assemble
from lab.env.collector import Collector
from lab.env.evaluation.held_out import spaces_of
from lab.env.tasks.registry import atari_settings, canonical_name
from lab.experiment.analysing import analyse
from lab.experiment.experiment import new_experiment
from lab.experiment.modes.training import Result
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.experiment.session.plan import session_seed
from lab.experiment.session.policies import PolicyKeeper
from lab.results import layout
from lab.results.session_result import SessionResult
from lab.runtime.options import Options
from lab.runtime.stage import StageContext
from lab.runtime.state import State
from lab.spec.overrides import Settings, with_values
from lab.spec.validation import validate
from lab.spec.zoo.files import name_for
from lab.util.errors import InputError, naming
from lab.util.imports import import_path
from lab.util.mode import lab_mode
from lab.util.paths import user_path
from lab.util.seeding import preserved_global_random
from lab.util.tracebacks import showing_own_frames

log = logging.getLogger(__name__)

_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


@showing_own_frames()
def import_model(
    model: str | Path,
    env: str | type,
    *,
    normaliser: str | Path | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
) -> Result:
    """Make a run from a model's `.zip`, and from the file that `VecNormalize.save` wrote, if it was trained in one.

    `settings` change the run's spec, as when the environment needs `env.kwargs` or `env.wrappers`.
    """
    request, options = Request.of(None, settings), Options(data_dir)
    model, normaliser = user_path(model), user_path(normaliser) if normaliser else None
    if not model.exists() and (zipped := model.with_name(f"{model.name}.zip")).exists():  # as their `load` allows
        model = zipped
    statistics = VecNormalize.read(normaliser) if normaliser else None
    with naming(str(model)), lab_mode("check"), preserved_global_random():
        archive = Archive.read(model)
        networks = Networks.of(archive)
        spec, notices = _spec(archive, networks, env if isinstance(env, str) else import_path(env), statistics, request)
        policy = _policy(spec, archive, networks, statistics)
    if statistics is None and _was_normalised(archive):
        notices.append("It was trained in a VecNormalize, and will act badly without that file: give --normaliser.")
    for notice in notices:
        log.warning("%s: %s", model.name, notice)
    origin = {"model": _fingerprint(model), "normaliser": normaliser and _fingerprint(normaliser)}
    return _write(spec, policy, int(archive.data.get("num_timesteps") or 0), origin, request, options)


def _spec(
    archive: Archive, networks: Networks, env_id: str, statistics: VecNormalize | None, request: Request
) -> tuple[Spec, list[str]]:
    """The file does not say how its environment was wrapped, so that is read off the shape of its observations."""
    preprocessing: dict[str, Any] = {"normalize": statistics.settings if statistics else False}
    shape = saved_shape(archive, "observation_space")
    is_atari = atari_settings(canonical_name(env_id)) and networks.actor.encoder and shape[1:2] == shape[2:]
    if is_atari:
        preprocessing["env_wrapper"] = {_ATARI_WRAPPER: {"screen_size": shape[-1]}}
    data, notices = spec_of(archive, networks, env_id, preprocessing)
    data["name"] = name_for(archive.algorithm, env_id)
    if is_atari:
        notices.append("Taking it that AtariWrapper had its defaults, on a game that skipped no frames of its own.")
    spec = validate(Spec, with_values(data, request.settings), "its spec")
    assert spec.env is not None
    observation_space, action_space = spaces_of(spec.env)
    require_actions(archive, action_space)
    frames = stacked_frames(archive, Observations(observation_space, convolutional=bool(networks.actor.encoder)))
    if frames > 1 and spec.env.history == 1:
        stacking = {"env.frame_op": "stack" if networks.actor.encoder else "concat", "env.frame_op_len": frames}
        spec = spec.with_values(stacking)
        notices.append(f"It sees the last {frames} observations, and is taken to have had them from VecFrameStack.")
    return spec, notices


def _policy(spec: Spec, archive: Archive, networks: Networks, statistics: VecNormalize | None) -> State:
    """Build the agent, with next to no replay, and give it the saved weights."""
    agent, env = spec.agent, spec.env
    assert isinstance(agent, AgentConfig) and env is not None
    with Collector(env, 0, 1) as collector:
        spaces, masked = (collector.observation_space, collector.action_space), collector.mask is not None
        state: State = {"image_crop": env.image_crop, "raw_shapes": collector.raw_shapes}
    small = agent.model_copy(update={"memory": smallest(agent.memory, env.num_envs)})
    context = StageContext(seed=0, engine="torch", threads=1, device_slot=None)
    algorithm = assemble(small, env, *spaces, context, num_envs=env.num_envs, masked=masked)
    observations = algorithm.setup.observations
    require_observations(archive, observations, bool(networks.actor.encoder))
    networks.load_into(algorithm, feature_order(archive, observations))
    if statistics and statistics.observations:
        moments = statistics.state_for(observations)
        if observations.normaliser:
            observations.normaliser.load_state_dict(moments)
    elif observations.normaliser:
        raise InputError("env.normalize_obs needs the statistics that it was trained with: give --normaliser")
    state["agent"] = agent.model_dump(mode="json", exclude={"warm_start"})
    state["rewards"] = stated_units(dict(env), {}, statistics.return_std if statistics else None)
    return policy_state(algorithm) | state | {"imported": True}


def _was_normalised(archive: Archive) -> bool:
    """PPO and A2C keep a raw observation beside the last one only in a VecNormalize. The others always do."""
    raw = archive.data.get("_last_original_obs")
    return archive.algorithm in ("ppo", "a2c") and raw is not None and raw != archive.data.get("_last_obs")


def _fingerprint(path: Path) -> dict[str, str | None]:
    return {"name": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None}


def _write(
    spec: Spec, policy: State, frames: int, origin: dict[str, Any], request: Request, options: Options
) -> Result:
    spec = spec.with_meta(max_session=1)
    with new_experiment(spec, "import", request, options, {"imported": origin}) as experiment:
        spec, trial = experiment.spec, experiment.prepath.for_trial(0)
        session = trial.for_session(0)
        layout.make_subfolders(session.folder)
        for prepath in (trial, session):
            experiment.write_spec(prepath, spec)
        PolicyKeeper(session).write(policy)
        done = SessionResult(
            trial=0, session=0, seed=session_seed(spec.meta), status="done", frames=frames, budget=spec.budget
        )
        done.write(session)
        analyse(experiment.prepath)
    return Result(session.folder, [done])
