"""The experts and their recordings, each made once and kept in the work folder."""

import json
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import lab
from benchmarks.offline_parts.judging import Act, mean_return
from lab.experience import load, save
from lab.util import files
from lab.util.errors import LabError

EXPERTS: dict[str, tuple[Any, str | None, dict[str, Any]]] = {
    "CartPole-v1": ("specs/classic/cartpole.yaml", "ppo_cartpole", {}),
    "Pendulum-v1": (
        {"agent": {"algorithm": {"name": "SAC"}}, "env": {"name": "Pendulum-v1", "max_frame": 20_000}},
        None,
        {},
    ),
    "Hopper-v5": (
        "specs/mujoco/mujoco.yaml",
        "ppo_mujoco",
        {"env": "Hopper-v5", "env.max_frame": 300_000, "agent.net.lr_scheduler_spec.frame": 300_000},
    ),
}
EXPERT_EPISODES, RANDOM_EPISODES = 50, 450


def acting(policy: Any) -> Act:
    return lambda observations: policy.act_batch(observations, None, np.ones(len(observations), bool))


def train(spec: Any, work: Path) -> Path:
    result = lab.train(spec, data_dir=work / "runs", workers=1)
    if result.failed:
        raise LabError(f"{result.folder} failed: {result.failed[0].error}")
    return result.folder


def references(env: str, work: Path) -> dict[str, float]:
    """Record the environment's `expert` and `mixed` data, and return what the expert and a random policy score."""
    folder = work / env
    if not (receipt := folder / "references.json").is_file():
        source, name, settings = EXPERTS[env]
        spec = lab.load_spec(source, name, settings=settings | {"meta.seed": 0})
        run = train(spec, work)
        lab.record(run, episodes=EXPERT_EPISODES, out=folder / "expert", checkpoint="latest", force=True)
        lab.record("random", spec=spec, episodes=RANDOM_EPISODES, out=folder / "random", force=True)
        save(load([folder / "expert", folder / "random"]), folder / "mixed", force=True)
        actions = gymnasium.make(env).action_space
        actions.seed(0)
        scores = {
            "expert": mean_return(env, acting(lab.load_policy(run, "latest"))),
            "random": mean_return(env, lambda observations: np.array([actions.sample() for _ in observations])),
        }
        files.write(receipt, scores)
    return json.loads(receipt.read_text())
