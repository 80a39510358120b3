"""What `Auto` stands for: an algorithm and its settings for each kind of action and observation.

A recipe is a part of a spec. It sees a `Task` and nothing else, so it cannot depend on which environment it is for.
"""

import math
from typing import Any, NamedTuple

from gymnasium import spaces

from lab.agent.actions import Actions
from lab.agent.observations import Observations

Recipe = dict[str, Any]

_REPLAY_BYTES = 2**30
_LONGEST_REPLAY = 1_000_000


class Task(NamedTuple):
    observations: Observations
    actions: Actions
    time_limit: int | None  # in frames
    budget: int
    num_envs: int

    @property
    def is_long(self) -> bool:
        return (self.time_limit or 0) > 500


def recipe_for(task: Task) -> Recipe:
    observations, actions = task.observations, task.actions
    if isinstance(actions.space, spaces.Discrete) and actions.space.n > 1:
        agent = _double_dqn(task)
    elif not actions.choices and actions.bounded.all() and not observations.images:
        agent = _xqc(task)
    else:
        agent = _ppo(task)
    # Ending near 0 settles the final policy; ending above it lets an extended run go on learning.
    agent["net"]["lr_scheduler_spec"] = {"name": "LinearToMin", "frame": task.budget, "min_factor": 0.05}
    has_units = any(leaf.slots is None for leaf in observations.vectors.values())  # one-hot features have none
    scales_rewards_itself = agent["algorithm"]["name"] == "XQC"
    return {"agent": agent, "env": {"normalize_obs": has_units, "normalize_reward": not scales_rewards_itself}}


def _double_dqn(task: Task) -> Recipe:
    images = bool(task.observations.images)
    return {
        "algorithm": {
            "name": "DoubleDQN",
            "gamma": 0.995 if task.is_long else 0.99,
            "num_step_returns": 5 if task.is_long else 3,
            "explore_var_spec": {"start_val": 1.0, "end_val": 0.01, "end_step": max(task.budget // 8, 1)},
            **_rounds(task, frames_per_step=4),
        },
        "net": {
            **({"type": "DuelingConvNet", "fc_hid_layers": [256]} if images else {"type": "DuelingMLPNet"}),
            "layer_norm": True,
            "loss_spec": {"name": "MSELoss"},
            "optim_spec": {"lr": 2.5e-4 if images else 1e-3},
            "update_type": "polyak",
            "polyak_coef": 0.02,
        },
        "memory": {"batch_size": 32 if images else 128, "max_size": _replay_size(task, task.budget // 2)},
    }


def _xqc(task: Task) -> Recipe:
    limit = task.time_limit or math.inf
    horizon = min(max(limit / 4, 20), limit, 100)  # beyond an episode's length, values would outgrow the atoms
    is_short = horizon <= 50
    return {
        "algorithm": {
            "name": "XQC",
            "gamma": round(1 - 1 / horizon, 3),
            # Later rewards follow from the noise too, a bias that pays only where values have far to travel.
            "num_step_returns": 1 if is_short else 3,
            "target_entropy": -1.5 * task.actions.size if is_short else "auto",  # less to explore
            "action_noise": {"name": "pink"},
            "num_atoms": 48,
            "policy_delay": 2,
            "training_start_step": min(task.budget // 10, 5000),
            **_rounds(task, frames_per_step=min(max(task.budget / 25_000, 1), 2)),
        },
        "net": {"hid_layers": [64, 64], "optim_spec": {"lr": 2e-3}, "polyak_coef": 0.01},
        "memory": {"batch_size": 128, "max_size": _replay_size(task, task.budget)},
    }


def _ppo(task: Task) -> Recipe:
    images = bool(task.observations.images)
    rollout = min(max(task.budget // 200, 256), 2048)
    horizon = max(rollout // task.num_envs, 16)
    pictures = {"type": "ConvNet", "fc_hid_layers": [256], "hid_layers_activation": "ReLU", "shared": True}
    return {
        "algorithm": {
            "name": "PPO",
            "gamma": 0.995 if task.is_long else 0.99,
            "time_horizon": horizon,
            "minibatch_size": max(horizon * task.num_envs // 8, 64),
            "training_epoch": 4 if images else 10,
            "entropy_coef_spec": 0.0 if task.actions.dimensions else 0.01,
        },
        "net": (pictures if images else {}) | {"optim_spec": {"lr": 2.5e-4 if images else 1e-3}},
    }


def _rounds(task: Task, frames_per_step: float) -> dict[str, int]:
    """A vector step has at most one round, so more environments need longer rounds to learn as much from a frame."""
    frames = math.ceil(8 * frames_per_step / task.num_envs) * task.num_envs
    return {"training_frequency": frames, "training_iter": round(frames / frames_per_step)}


def _replay_size(task: Task, wanted: int) -> int:
    fitting = _REPLAY_BYTES // task.observations.bytes_each
    return max(min(max(wanted, 10_000), fitting, _LONGEST_REPLAY), 16 * task.num_envs)
