"""d3rlpy on the settings of our resolved specs. It runs in d3rlpy's own environment, and imports nothing of the lab.

Reads one job from each line of standard input, and answers each with a line of JSON.
"""

import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import Any

import d3rlpy
import gymnasium
import h5py
import numpy as np
import torch
from d3rlpy import algos, preprocessing
from d3rlpy.optimizers.lr_schedulers import LRSchedulerFactory, register_lr_scheduler_factory

from benchmarks.offline_parts.judging import mean_return, step_times

Spec = dict[str, Any]


@functools.cache
def read(path: str) -> d3rlpy.dataset.ReplayBuffer:
    """Read the Minari file that the lab learns from, so that both have the very same transitions."""
    episodes = []
    with h5py.File(Path(path, "data", "main_data.hdf5")) as file:
        for group in (file[f"episode_{number}"] for number in range(len(file))):
            actions, rewards = (group[key][:].reshape(len(group[key]), -1) for key in ("actions", "rewards"))
            observations, terminated = group["observations"][:].astype(np.float32), bool(group["terminations"][-1])
            if terminated:
                observations = observations[:-1]
            else:  # d3rlpy keeps the final observation as a step that is never learnt from
                actions, rewards = (np.concatenate([column, column[-1:]]) for column in (actions, rewards))
            episodes.append(d3rlpy.dataset.Episode(observations, actions, rewards.astype(np.float32), terminated))
    return d3rlpy.dataset.create_infinite_replay_buffer(episodes)


@dataclasses.dataclass
class LinearToZero(LRSchedulerFactory):
    steps: int

    def create(self, optim: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
        return torch.optim.lr_scheduler.LambdaLR(optim, lambda step: max(1 - step / self.steps, 0))

    @staticmethod
    def get_type() -> str:
        return "linear_to_zero"


register_lr_scheduler_factory(LinearToZero)


def network_settings(net: Spec, role: str) -> dict[str, Any]:
    schedule = net["lr_scheduler_spec"] and LinearToZero(net["lr_scheduler_spec"]["frame"])
    return {
        "learning_rate": (net[f"{role}_optim_spec"] or net["optim_spec"])["lr"],
        "optim_factory": d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=schedule),
        "encoder_factory": d3rlpy.models.VectorEncoderFactory(net["hid_layers"], net["hid_layers_activation"].lower()),
    }


def equal_config(spec: Spec) -> Any:
    own, net = spec["agent"]["algorithm"], spec["agent"]["net"]
    actor, critic = network_settings(net, "actor"), network_settings(spec["agent"]["critic_net"] or net, "critic")
    actions = gymnasium.make(spec["env"]["name"]).action_space
    common = {
        "batch_size": spec["agent"]["memory"]["batch_size"],
        "gamma": own["gamma"],
        "observation_scaler": preprocessing.StandardObservationScaler(),
    }
    shift, scale = spec["dataset"]["reward_shift"], spec["env"]["reward_scale"]
    if shift or scale:
        common["reward_scaler"] = preprocessing.StandardRewardScaler(mean=-shift, std=1 / (scale or 1), eps=0)
    if isinstance(actions, gymnasium.spaces.Discrete):
        if own["name"] == "BehaviourCloning":
            return algos.DiscreteBCConfig(beta=0, **actor, **common)
        conservative = {"alpha": own["conservative_weight"], "target_update_interval": net["update_frequency"]}
        return algos.DiscreteCQLConfig(**conservative, **actor, **common)
    common["action_scaler"] = preprocessing.MinMaxActionScaler(actions.low, actions.high)
    if own["name"] == "BehaviourCloning":
        return algos.BCConfig(**actor, **common)
    common |= {f"actor_{key}": value for key, value in actor.items()}
    common |= {f"critic_{key}": value for key, value in critic.items()} | {"tau": net["polyak_coef"]}
    if own["name"] == "TD3BC":
        return algos.TD3PlusBCConfig(alpha=own["alpha"], update_actor_interval=own["policy_delay"], **common)
    if own["name"] == "IQL":
        weighting = {"weight_temp": own["inverse_temperature"], "max_weight": own["max_weight"]}
        value = {"expectile": own["expectile"], "value_encoder_factory": critic["encoder_factory"]}
        return algos.IQLConfig(**value, **weighting, **common)
    fixed_weight = {"conservative_weight": own["conservative_weight"], "alpha_learning_rate": 0.0}
    sampling = {"n_action_samples": own["num_action_samples"], "temp_learning_rate": actor["learning_rate"]}
    return algos.CQLConfig(**sampling, **fixed_weight, **common)


def fitted(spec: Spec, steps: int) -> Any:
    d3rlpy.seed(spec["meta"]["seed"])
    algorithm = equal_config(spec).create(device="cpu:0")
    silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algorithm.fit(read(spec["dataset"]["path"]), steps, n_steps_per_epoch=steps, **silent)
    return algorithm


def score(spec: Spec) -> dict[str, float]:
    return {"return": mean_return(spec["env"]["name"], fitted(spec, spec["dataset"]["max_step"]).predict)}


def speed(spec: Spec) -> dict[str, float]:
    """Only sampling and updating are timed, without the bookkeeping of `fit`."""
    algorithm, data = fitted(spec, 1), read(spec["dataset"]["path"])

    def take_steps(count: int) -> None:
        for _ in range(count):
            algorithm.update(data.sample_transition_batch(algorithm.batch_size))

    return step_times(take_steps)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        job, job_spec = json.loads(line)
        with contextlib.redirect_stdout(sys.stderr):
            answer = {"score": score, "speed": speed}[job](job_spec)
        print(json.dumps(answer), flush=True)
