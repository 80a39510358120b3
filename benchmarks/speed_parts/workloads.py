"""Reading the workloads, and changing their length."""

import copy
from pathlib import Path
from typing import Any

import yaml

Spec = dict[str, Any]


def read_workloads(path: Path) -> dict[str, Spec]:
    """Return the specs by name; names that start with an underscore only hold anchors."""
    specs = yaml.safe_load(path.read_text(encoding="utf-8"))
    return {name: spec for name, spec in specs.items() if not name.startswith("_")}


def scaled(spec: Spec, factor: float) -> Spec:
    """Return the spec with its budget and schedules `factor` times as long, and at least one round of training."""
    spec = copy.deepcopy(spec)
    if factor == 1:
        return spec
    algorithm, env = spec["agent"]["algorithm"], spec["env"]
    one_round = algorithm.get("time_horizon", algorithm.get("training_frequency")) * env["num_envs"]
    least = algorithm.get("training_start_step", 0) // one_round + 1
    frames = max(round(env["max_frame"] * factor / one_round), least) * one_round
    for schedule in (*algorithm.values(), *spec["agent"]["net"].values()):
        for key in {"end_step", "frame"} & set(schedule if isinstance(schedule, dict) else ()):
            schedule[key] = round(schedule[key] * frames / env["max_frame"])
    env["max_frame"] = frames
    return spec


def with_meta(spec: Spec, **values: Any) -> Spec:
    return spec | {"meta": spec["meta"] | values}
