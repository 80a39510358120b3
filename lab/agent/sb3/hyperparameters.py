"""The spec that goes with a saved model: its attributes as an entry of RL Zoo's, and that upgraded."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from lab.agent.config import AgentConfig
from lab.agent.sb3.archive import Archive, class_path
from lab.agent.sb3.networks import Networks
from lab.agent.sb3.pickles import Inert, describe
from lab.spec.validation import validate
from lab.spec.zoo.entry import Block, with_budget
from lab.spec.zoo.files import translate
from lab.util.dicts import merge
from lab.util.errors import InputError

UNTRAINED_BUDGET = 100_000  # frames, for a model that was saved before it learnt
_OFF_POLICY = ("buffer_size", "batch_size", "learning_starts", "tau", "gradient_steps", "n_steps")
_ON_POLICY = ("n_steps", "gae_lambda", "ent_coef", "vf_coef", "max_grad_norm", "normalize_advantage", "sde_sample_freq")
_TD3 = ("policy_delay", "target_policy_noise", "target_noise_clip")
_EXPLORATION = ("exploration_initial_eps", "exploration_final_eps", "exploration_fraction")
# The attributes that hold an argument of the same name as it was given.
_PLAIN = {
    "a2c": _ON_POLICY,
    "ppo": (*_ON_POLICY, "batch_size", "n_epochs", "target_kl"),
    "dqn": (*_OFF_POLICY, *_EXPLORATION, "target_update_interval", "max_grad_norm"),
    "sac": (*_OFF_POLICY, "ent_coef", "target_entropy", "target_update_interval", "sde_sample_freq"),
    "td3": (*_OFF_POLICY, *_TD3),
    "ddpg": _OFF_POLICY,
}
_UNKNOWN = "a value that only code can tell"


def spec_of(archive: Archive, networks: Networks, env_id: str, preprocessing: Block) -> tuple[Block, list[str]]:
    """Return the spec, and notices. What bears only on further training is left out if the lab has nothing for it."""
    algorithm, data, kwargs = archive.algorithm, archive.data, archive.block("policy_kwargs")
    divides = kwargs.get("normalize_images", True) and archive.block("observation_space").get("dtype") == "uint8"
    entry = preprocessing | {
        "n_timesteps": data.get("num_timesteps") or UNTRAINED_BUDGET,
        "policy": "CnnPolicy" if networks.actor.encoder else "MlpPolicy",
        "policy_kwargs": {"normalize_images": divides} | ({"use_expln": True} if kwargs.get("use_expln") else {}),
        **({"use_sde": True} if data.get("use_sde") else {}),
    }
    left_out = []
    for name, change in _for_training(archive):
        try:
            validate(AgentConfig, with_budget(translate(algorithm, env_id, merge(entry, change))[0])["agent"], name)
            entry = merge(entry, change)
        except InputError:
            left_out.append(name)
    spec, notices = translate(algorithm, env_id, entry)
    if left_out:
        notices.append(f"The spec has defaults for {', '.join(left_out)}, which matters only to further training.")
    return with_budget(spec | {"agent": _with_networks(spec["agent"], archive, networks)}), notices


def _for_training(archive: Archive) -> Iterator[tuple[str, Block]]:
    algorithm, data, kwargs = archive.algorithm, archive.data, archive.block("policy_kwargs")
    for key in ("n_envs", "gamma", *_PLAIN[algorithm]):
        if data.get(key) is not None:
            yield key, {key: data[key]}
    for key in ("learning_rate", "clip_range", "clip_range_vf"):
        if data.get(key) is not None:
            yield key, {key: _schedule(archive, key)}
    for key in ("ortho_init", "log_std_init", "n_critics"):
        if key in kwargs:
            yield key, {"policy_kwargs": {key: kwargs[key]}}
    if optimiser := {key: kwargs[key] for key in ("optimizer_class", "optimizer_kwargs") if kwargs.get(key)}:
        named = {key: class_path(value) if key == "optimizer_class" else value for key, value in optimiser.items()}
        yield "the optimiser", {"policy_kwargs": named}
    if "train_freq" in data:
        yield "train_freq", {"train_freq": _train_freq(data["train_freq"])}
    if data.get("action_noise"):
        kinds = {"NormalActionNoise": "normal", "OrnsteinUhlenbeckActionNoise": "ornstein-uhlenbeck"}
        sigmas = set(str(archive.block("action_noise").get("_sigma")).strip("[]").split())
        kind, sigma = kinds.get(archive.type_of("action_noise"), _UNKNOWN), sigmas.pop() if len(sigmas) == 1 else None
        yield "action_noise", {"noise_type": kind, "noise_std": sigma}
    if archive.block("replay_buffer_class").get("__module__") == "stable_baselines3.her.her_replay_buffer":
        given = archive.block("replay_buffer_kwargs")
        yield "hindsight replay", {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": given}
    if (log_alpha := archive.variables.get("log_ent_coef")) is not None and log_alpha.size == 1:
        yield "the temperature", {"ent_coef": f"auto_{np.exp(log_alpha).item():.6g}"}


def _schedule(archive: Archive, key: str) -> Any:
    """Return a number, or the Zoo's `lin_X`."""
    if not isinstance(archive.data[key], dict):
        return archive.data[key]
    block = archive.block(key)
    text = block.get("value_schedule") or f"{archive.type_of(key)}({', '.join(f'{k}={v}' for k, v in block.items())})"
    if constant := re.fullmatch(r"ConstantSchedule\(val=(.+)\)", str(text)):
        return constant[1]
    to_zero = r"\w*LinearSchedule\((?:start|initial_value)=([^,]+)(?:, end=0(?:\.0)?, end_fraction=1(?:\.0)?)?\)"
    return f"lin_{linear[1]}" if (linear := re.fullmatch(to_zero, str(text))) else _UNKNOWN


def _train_freq(saved: Any) -> Any:
    """A named tuple has no attributes, so this alone is only in its pickle."""
    try:
        described = describe(base64.b64decode(saved[":serialized:"]))
    except (LookupError, TypeError, ValueError):
        return saved
    match described:
        case Inert(name="TrainFreq", arguments=(int(count), Inert(arguments=(*_, str(unit))))):
            return [count, unit.lower()]
    return _UNKNOWN


def _with_networks(agent: Block, archive: Archive, networks: Networks) -> Block:
    """The weights tell the networks' shapes better than `policy_kwargs` could."""
    kwargs, net = archive.block("policy_kwargs"), agent["net"]
    net = {key: value for key, value in net.items() if not key.endswith("hid_layers")} | networks.block(networks.actor)
    critic = networks.block(networks.critics[0]) if networks.critics else {}
    if "shared" in net:
        net["shared"] = networks.shared
    if kwargs.get("squash_output") and archive.data.get("use_sde"):
        net |= {"out_layer_activation": "Tanh", "rescale_actions": True}
        critic["out_layer_activation"] = None
    if archive.algorithm == "sac" and archive.data.get("use_sde"):
        net["clip_outputs"], critic["clip_outputs"] = kwargs.get("clip_mean", 2.0) or None, None
    critic = {key: value for key, value in critic.items() if value != net.get(key)}
    return {**agent, "net": net, "critic_net": critic or None}
