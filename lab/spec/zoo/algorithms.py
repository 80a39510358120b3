"""The `agent` block for each of the Zoo's ten files. The defaults are those of Stable-Baselines3 and sb3-contrib 2."""

import re
from collections.abc import Callable

from lab.spec.zoo.entry import Block, Entry
from lab.spec.zoo.keywords import Keywords
from lab.spec.zoo.nets import nets, sees_images, widths
from lab.util.dicts import merge

_ADAM = {"name": "Adam"}
_ON_POLICY_ADAM = _ADAM | {"eps": 1e-5}


def _gsde(entry: Entry) -> Block | None:
    steps, expln = entry.number("sde_sample_freq", -1), entry.policy.flag("use_expln", False)
    entry.policy.fixed(full_std=True, squash_output=False)
    return {"sample_freq": steps if steps > 0 else None, "expln": expln} if entry.flag("use_sde", False) else None


def _on_policy(entry: Entry, algorithm: Block, lr: float, optimiser: Block) -> Block:
    policy, images = entry.policy, sees_images(entry)
    actor, critic = widths(entry, [] if images else [64, 64], "vf")
    shared = policy.flag("share_features_extractor", True) and images
    if shared and (actor or critic):
        entry.notices.append("The policy and the value share `net_arch`'s layers too, and take the policy's widths.")
    agent = nets(entry, (actor, actor if shared else critic), "Tanh", lr, optimiser)
    orthogonal = {"init_fn": "orthogonal_", "actor_init_std": 0.01, "critic_init_std": 1.0}
    agent["net"] |= (orthogonal if policy.flag("ortho_init", True) else dict.fromkeys(orthogonal)) | {
        "shared": shared,
        "log_std_init": policy.number("log_std_init", 0.0),
        "rescale_actions": False,
        "clip_grad_val": entry.number("max_grad_norm", 0.5),
    }
    common = {
        "gamma": entry.number("gamma", 0.99),
        "entropy_coef_spec": entry.number("ent_coef", 0.0),
        "val_loss_coef": entry.number("vf_coef", 0.5),
        "joint_grad_norm": True,
        "gsde": _gsde(entry),
    }
    return {"algorithm": algorithm | common} | agent


def _a2c(entry: Entry) -> Block:
    algorithm = {
        "name": "ActorCritic",
        "lam": entry.number("gae_lambda", 1.0),
        "training_frequency": entry.number("n_steps", 5),
        "normalize_advantages": entry.flag("normalize_advantage", False),
    }
    rmsprop = {"name": "RMSprop", "alpha": 0.99, "eps": entry.number("rms_prop_eps", 1e-5)}
    as_default = entry.flag("use_rms_prop", True) and entry.policy.get("optimizer_class") is None
    return _on_policy(entry, algorithm, 7e-4, rmsprop if as_default else _ON_POLICY_ADAM)


def _ppo(entry: Entry, n_steps: int = 2048, batch_size: int = 64) -> Block:
    clip, falls = entry.scheduled("clip_range", 0.2)
    if entry.get("clip_range_vf") is not None and entry.scheduled("clip_range_vf", -1)[0] >= 0:
        raise entry.error("clip_range_vf", "the lab clips values another way; drop it, and set clip_vloss if you wish")
    algorithm = {
        "name": "PPO",
        "lam": entry.number("gae_lambda", 0.95),
        "time_horizon": entry.number("n_steps", n_steps),
        "minibatch_size": entry.number("batch_size", batch_size),
        "training_epoch": entry.number("n_epochs", 10),
        "clip_eps_spec": {"start_val": clip, "end_val": 0.0, "end_step": entry.of_budget()} if falls else clip,
        "normalize_advantages": "standardize" if entry.flag("normalize_advantage", True) else "none",
        "target_kl": entry.number("target_kl", None),
    }
    return _on_policy(entry, algorithm, 3e-4, _ON_POLICY_ADAM)


def _recurrent_ppo(entry: Entry) -> Block:
    agent, policy = _ppo(entry, 128, 128), entry.policy
    algorithm, net = agent["algorithm"], agent["net"]
    policy.fixed(n_lstm_layers=1, lstm_kwargs=None)
    algorithm["sequence_length"] = min(algorithm["time_horizon"], algorithm["minibatch_size"])
    net["recurrent"] = {"cell": "LSTM", "size": policy.number("lstm_hidden_size", 256)}
    own, borrowed = policy.flag("enable_critic_lstm", True), policy.flag("shared_lstm", False)
    if sees_images(entry):
        entry.notices.append("The LSTM comes before the image encoder's dense layer, and the value shares it.")
    elif borrowed:
        entry.notices.append("The policy and the value share all layers, and both losses train the LSTM.")
        net["shared"] = True
        agent.pop("critic_net", None)
    elif not own:
        critic = (agent.get("critic_net") or net)["hid_layers"]
        agent["critic_net"] = {"recurrent": None, "hid_layers": [net["recurrent"]["size"], *critic]}
    return agent


def _schedule_of_rounds(entry: Entry, default: int) -> Block:
    given = entry.get("train_freq", default)
    count, unit = given if isinstance(given, list) and len(given) == 2 else (given, "step")
    frames = Keywords({"train_freq": count}).number("train_freq") * entry.num_envs
    steps = entry.number("gradient_steps", 1)
    if unit == "episode" and steps < 0:
        entry.notices.append("train_freq: the one gradient step for each frame is taken at once, not after episodes.")
        frames = entry.num_envs
    elif unit != "step":
        raise entry.error("train_freq", "the lab counts steps, and takes episodes only with gradient_steps: -1")
    return {"training_frequency": frames, "training_iter": frames if steps < 0 else steps}


def _off_policy(entry: Entry, train_freq: int, batch_size: int) -> Block:
    entry.flag("optimize_memory_usage", False)  # the replay holds each observation once anyway
    algorithm = _schedule_of_rounds(entry, train_freq) | {
        "gamma": entry.number("gamma", 0.99),
        "training_start_step": entry.number("learning_starts", 100),
        "num_step_returns": entry.number("n_steps", 1),
    }
    memory = {"batch_size": entry.number("batch_size", batch_size), "max_size": entry.number("buffer_size", 1_000_000)}
    if (kind := entry.get("replay_buffer_class")) == "HerReplayBuffer":
        given = entry.inner("replay_buffer_kwargs")
        given.fixed(copy_info_dict=False)
        strategy = given.get("goal_selection_strategy", "future")
        memory["her"] = {"strategy": strategy, "goals": given.number("n_sampled_goal", 4)}
    elif kind is not None:
        raise entry.error("replay_buffer_class", "the lab has only HerReplayBuffer")
    return {"algorithm": algorithm, "memory": memory}


def _q_learning(entry: Entry, algorithm: Block, lr: float, optimiser: Block, **defaults: float | None) -> Block:
    agent = nets(entry, widths(entry, [] if sees_images(entry) else [64, 64], ""), "ReLU", lr, optimiser)
    off_policy = _off_policy(entry, 4, 32)
    agent["net"] |= _q_target(entry, off_policy["algorithm"]["training_frequency"])
    agent["net"]["clip_grad_val"] = entry.number("max_grad_norm", defaults["max_grad_norm"])
    algorithm["explore_var_spec"] = {
        "start_val": entry.number("exploration_initial_eps", 1.0),
        "end_val": entry.number("exploration_final_eps", defaults["final_eps"]),
        "end_step": entry.of_budget(entry.number("exploration_fraction", defaults["fraction"])),
    }
    return merge({"algorithm": algorithm} | agent, off_policy)


def _q_target(entry: Entry, frames_per_round: int) -> Block:
    """Their target may follow several times between two rounds. The lab's goes as far in one step."""
    tau, interval = entry.number("tau", 1.0), entry.number("target_update_interval", 10_000)
    if tau == 1:
        return {"update_type": "replace", "update_frequency": interval}
    steps = frames_per_round / max(interval, entry.num_envs, 1)
    rate = 1 - (1 - tau) ** steps if steps > 1 and 0 < tau < 1 else tau
    return {"update_type": "polyak", "polyak_coef": rate, "update_frequency": interval}


def _dqn(entry: Entry) -> Block:
    return _q_learning(entry, {"name": "DQN"}, 1e-4, _ADAM, max_grad_norm=10.0, final_eps=0.05, fraction=0.1)


def _qrdqn(entry: Entry) -> Block:
    algorithm = {"name": "QRDQN", "num_quantiles": entry.policy.number("n_quantiles", 200)}
    own_class = entry.policy.get("optimizer_class") is not None
    adam = _ADAM if own_class else _ADAM | {"eps": 0.01 / (entry.number("batch_size", 32) or 1)}
    return _q_learning(entry, algorithm, 5e-5, adam, max_grad_norm=None, final_eps=0.01, fraction=0.005)


def _actor_critic(entry: Entry, algorithm: Block, arch: object, lr: float, optimiser: Block = _ADAM) -> Block:
    entry.policy.fixed(share_features_extractor=False)
    agent = nets(entry, widths(entry, arch, "qf"), "ReLU", lr, optimiser)
    if algorithm["name"] != "CrossQ":
        agent["net"]["polyak_coef"] = entry.number("tau", 0.005)
    return merge({"algorithm": algorithm} | agent, _off_policy(entry, 1, 256))


def _soft(entry: Entry, algorithm: Block, arch: object, lr: float, optimiser: Block = _ADAM) -> Block:
    entry.fixed(target_update_interval=1, use_sde_at_warmup=False)
    if learnt := re.fullmatch(r"auto(?:_(.+))?", str(entry.get("ent_coef", "auto"))):
        algorithm["initial_alpha"] = Keywords({"ent_coef": learnt[1] or 1.0}).number("ent_coef")
    else:
        algorithm["fixed_alpha"] = entry.number("ent_coef")
    algorithm |= {"target_entropy": entry.get("target_entropy", "auto"), "gsde": _gsde(entry)}
    agent, log_std = _actor_critic(entry, algorithm, arch, lr, optimiser), entry.policy.number("log_std_init", -3.0)
    clip = entry.policy.number("clip_mean", 2.0)
    if algorithm["gsde"]:  # SB3 reads these only then
        agent["net"] |= {"log_std_init": log_std, "clip_outputs": clip or None}
        agent["critic_net"] = agent.get("critic_net", {}) | {"clip_outputs": None}
    return agent


def _sac(entry: Entry) -> Block:
    entry.policy.fixed(n_critics=2)
    return _soft(entry, {"name": "SoftActorCritic"}, [256, 256], 3e-4)


def _tqc(entry: Entry) -> Block:
    algorithm = {
        "name": "TQC",
        "num_critics": entry.policy.number("n_critics", 2),
        "num_quantiles": entry.policy.number("n_quantiles", 25),
        "dropped_quantiles": entry.number("top_quantiles_to_drop_per_net", 2),
    }
    return _soft(entry, algorithm, [256, 256], 3e-4)


def _crossq(entry: Entry) -> Block:
    entry.policy.fixed(n_critics=2, batch_norm=True)
    algorithm = {"name": "CrossQ", "policy_delay": entry.number("policy_delay", 3)}
    agent = _soft(entry, algorithm, {"pi": [256, 256], "qf": [1024, 1024]}, 1e-3, _ADAM | {"betas": [0.5, 0.999]})
    agent["net"]["batch_renorm"] = True
    return agent


def _deterministic(entry: Entry, algorithm: Block, critics: int) -> Block:
    if (critics := entry.policy.number("n_critics", critics)) not in (1, 2):
        raise entry.policy.error("n_critics", "the lab has one critic or two")
    noise = entry.get("noise_type")
    algorithm |= {"twin_critics": critics == 2, "explore_var_spec": 0.0 if noise is None else entry.number("noise_std")}
    if "ornstein-uhlenbeck" in str(noise):
        algorithm["action_noise"] = {"name": "ornstein_uhlenbeck", "theta": 0.15, "dt": 0.01}
    elif noise is not None and "normal" not in str(noise):
        raise entry.error("noise_type", "should be normal or ornstein-uhlenbeck")
    return _actor_critic(entry, algorithm, [256, 256] if sees_images(entry) else [400, 300], 1e-3)


def _td3(entry: Entry) -> Block:
    algorithm = {
        "name": "TD3",
        "policy_delay": entry.number("policy_delay", 2),
        "target_noise": entry.number("target_policy_noise", 0.2),
        "target_noise_clip": entry.number("target_noise_clip", 0.5),
    }
    return _deterministic(entry, algorithm, critics=2)


ALGORITHMS: dict[str, Callable[[Entry], Block]] = {
    "a2c": _a2c,
    "crossq": _crossq,
    "ddpg": lambda entry: _deterministic(entry, {"name": "DDPG"}, critics=1),
    "dqn": _dqn,
    "ppo": _ppo,
    "ppo_lstm": _recurrent_ppo,
    "qrdqn": _qrdqn,
    "sac": _sac,
    "td3": _td3,
    "tqc": _tqc,
}
