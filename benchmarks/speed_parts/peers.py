"""A workload's spec as the same work for Stable-Baselines3, SBX and RLtools. The last two run without the lab."""

import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Spec = dict[str, Any]
CLASS_NAMES = {"PPO": "PPO", "DQN": "DQN", "SoftActorCritic": "SAC"}
CONTRIBUTED = ("QRDQN", "TQC")  # in sb3-contrib
EVALUATION_SEED = 1_000_000


def make_env(name: str) -> gym.Env:
    if "NoVel" not in name:
        return gym.make(name)
    from lab.env.tasks.no_velocity import SPECS

    return gym.make(SPECS[name])


def run_sb3(spec: Spec, subprocesses: bool = False) -> dict[str, Any]:
    import torch

    torch.set_num_threads(spec["meta"].get("threads", 1))
    activations = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}
    arguments = _arguments(spec, activations)
    if "recurrent" in spec["agent"]["net"]:
        return _train(_build_recurrent(spec, arguments), spec)
    library = "sb3_contrib" if spec["agent"]["algorithm"]["name"] in CONTRIBUTED else "stable_baselines3"
    return _train(_build(importlib.import_module(library), spec, arguments, subprocesses), spec)


def run_sb3_in_subprocesses(spec: Spec) -> dict[str, Any]:
    return run_sb3(spec, subprocesses=True)


def run_sbx(spec: Spec) -> dict[str, Any]:
    """Time SBX, less whatever JAX spends tracing and compiling."""
    import jax
    import sbx

    arguments = _arguments(spec, {"relu": jax.nn.relu, "tanh": jax.nn.tanh})
    if spec["agent"]["algorithm"]["name"] == "DQN":
        del arguments["max_grad_norm"]  # SBX's DQN does not clip gradients
    model = _build(sbx, spec, arguments)
    compiling: list[tuple[float, float]] = []

    def note(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            compiling.append((start, end))

    jax.monitoring.register_event_time_span_listener(note)
    return _train(model, spec, excluded=lambda: _covered(compiling))


def run_rltools(spec: Spec) -> dict[str, Any]:
    import rltools

    agent, bound = spec["agent"], np.float32(1)
    (width, *others), batch = agent["net"]["hid_layers"], agent["memory"]["batch_size"]
    rhythm = agent["algorithm"]["training_frequency"], agent["algorithm"]["training_iter"], spec["env"]["num_envs"]
    if others != [width] or agent["net"]["hid_layers_activation"] != "relu" or rhythm != (1, 1, 1):
        raise ValueError("RLtools is set up here for two equal ReLU layers, one copy, and a step for each frame")
    warm_up = agent["algorithm"]["training_start_step"]

    def rescaled_env() -> gym.Env:
        env = gym.wrappers.RescaleAction(gym.make(spec["env"]["name"]), -bound, bound)
        env.reset(seed=spec["meta"]["seed"])
        return env

    module = rltools.SAC(
        rescaled_env,
        enable_evaluation=False,
        interface_name=f"sac_{width}_{batch}_{warm_up}_{spec['env']['max_frame']}",  # each is compiled once, and kept
        GAMMA=agent["algorithm"]["gamma"],
        STEP_LIMIT=spec["env"]["max_frame"],
        N_WARMUP_STEPS=warm_up,
        N_WARMUP_STEPS_ACTOR=warm_up,
        N_WARMUP_STEPS_CRITIC=warm_up,
        ACTOR_BATCH_SIZE=batch,
        CRITIC_BATCH_SIZE=batch,
        ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width,
        OPTIMIZER_ALPHA=agent["net"]["optim_spec"]["lr"],
    )
    state = module.State(spec["meta"]["seed"])
    start = time.perf_counter()
    while not state.step():
        pass
    return {
        "seconds": time.perf_counter() - start,
        "score": _score(lambda seen, _: (state.action(seen), None), rescaled_env, spec),
    }


def _arguments(spec: Spec, activations: dict[str, Any]) -> dict[str, Any]:
    algorithm, net, memory = (spec["agent"].get(part) for part in ("algorithm", "net", "memory"))
    optimiser = net["optim_spec"]
    arguments = {"gamma": algorithm["gamma"], "learning_rate": optimiser["lr"]}
    if "lr_scheduler_spec" in net:
        arguments["learning_rate"] = lambda remaining: remaining * optimiser["lr"]
    if "hid_layers" in net:  # the ConvNet workload is SB3's default network for images
        activation = activations[net["hid_layers_activation"]]
        arguments["policy_kwargs"] = {"net_arch": net["hid_layers"], "activation_fn": activation}
    if "clip_grad_val" in net:
        arguments["max_grad_norm"] = net["clip_grad_val"]
    if algorithm["name"] == "PPO":
        clip = algorithm["clip_eps_spec"]
        return arguments | {
            "n_steps": algorithm["time_horizon"],
            "batch_size": algorithm["minibatch_size"],
            "n_epochs": algorithm["training_epoch"],
            "gae_lambda": algorithm["lam"],
            "vf_coef": algorithm["val_loss_coef"],
            "ent_coef": algorithm["entropy_coef_spec"],
            "clip_range": (lambda remaining: remaining * clip["start_val"]) if isinstance(clip, dict) else clip,
        }
    arguments |= {
        "buffer_size": memory["max_size"],
        "batch_size": memory["batch_size"],
        "learning_starts": algorithm["training_start_step"],
        "train_freq": algorithm["training_frequency"],
        "gradient_steps": algorithm["training_iter"],
    }
    if "num_quantiles" in algorithm:
        arguments["policy_kwargs"]["n_quantiles"] = algorithm["num_quantiles"]
    if algorithm["name"] == "TQC":
        arguments["policy_kwargs"]["n_critics"] = algorithm["num_critics"]
        arguments["top_quantiles_to_drop_per_net"] = algorithm["dropped_quantiles"]
    if algorithm["name"] in ("SoftActorCritic", "TQC"):
        return arguments | {"tau": net["polyak_coef"]}
    exploration = algorithm["explore_var_spec"]
    return arguments | {
        "target_update_interval": net["update_frequency"],
        "exploration_initial_eps": exploration["start_val"],
        "exploration_final_eps": exploration["end_val"],
        "exploration_fraction": exploration["end_step"] / spec["env"]["max_frame"],
    }


def _build(library: Any, spec: Spec, arguments: dict[str, Any], subprocesses: bool = False) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    name, copies, seed = spec["env"]["name"], spec["env"]["num_envs"], spec["meta"]["seed"]
    if spec["agent"]["net"]["type"] == "ConvNet":
        placing = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}} if subprocesses else {}
        policy, env = "CnnPolicy", VecFrameStack(make_atari_env(f"ale_py:{name}", copies, seed, **placing), 4)
    else:
        policy, env = "MlpPolicy", make_vec_env(lambda: gym.make(name), copies, seed)
    kind = spec["agent"]["algorithm"]["name"]
    return getattr(library, CLASS_NAMES.get(kind, kind))(policy, env, seed=seed, device="cpu", **arguments)


def _build_recurrent(spec: Spec, arguments: dict[str, Any]) -> Any:
    """Give the actor and the critic an LSTM each, and normalise observations and rewards, as RL Zoo does."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    net, seed = spec["agent"]["net"], spec["meta"]["seed"]
    env = make_vec_env(lambda: make_env(spec["env"]["name"]), spec["env"]["num_envs"], seed)
    env = VecNormalize(env, gamma=arguments["gamma"])
    arguments["policy_kwargs"] |= {"lstm_hidden_size": net["recurrent"]["size"], "ortho_init": bool(net["init_fn"])}
    return RecurrentPPO("MlpLstmPolicy", env, seed=seed, device="cpu", **arguments)


def _train(model: Any, spec: Spec, excluded: Callable[[], float] = lambda: 0.0) -> dict[str, Any]:
    start = time.perf_counter()
    model.learn(spec["env"]["max_frame"])
    seconds = time.perf_counter() - start - excluded()
    normaliser = model.get_vec_normalize_env()

    def act(seen: Any, state: Any) -> tuple[Any, Any]:
        return model.predict(normaliser.normalize_obs(seen) if normaliser else seen, state, deterministic=True)

    return {"seconds": seconds, "score": _score(act, lambda: make_env(spec["env"]["name"]), spec)}


def _score(act: Callable[[Any, Any], tuple[Any, Any]], make: Callable[[], gym.Env], spec: Spec) -> float | None:
    """Return the policy's mean return over the spec's final evaluation episodes, if it has any."""
    returns = []
    for episode in range(spec["meta"]["final_eval_episodes"]):
        with make() as env:
            observation, _ = env.reset(seed=EVALUATION_SEED + episode)
            earned, state, terminated, truncated = 0.0, None, False, False
            while not (terminated or truncated):
                action, state = act(observation, state)
                observation, reward, terminated, truncated, _ = env.step(action)
                earned += float(reward)
        returns.append(earned)
    return statistics.mean(returns) if returns else None


def _covered(spans: list[tuple[float, float]]) -> float:
    """Return the time that at least one span covers; JAX's spans nest."""
    covered = reached = 0.0
    for start, end in sorted(spans):
        covered += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return covered
