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


def sees_images(spec: Spec) -> bool:
    return spec["agent"]["net"].get("type") == "ConvNet"


def remembers(spec: Spec) -> bool:
    return "recurrent" in spec["agent"]["net"]


def is_batched(spec: Spec) -> bool:
    return spec["env"].get("vector") == "native"


def one_by_one(spec: Spec) -> Spec:
    """The release cannot step a VectorEnv, so it takes as many plain environments."""
    return spec | {"env": spec["env"] | {"vector": "in_process"}} if is_batched(spec) else spec


def length(spec: Spec) -> int:
    """Return the budget: in frames, or offline in gradient steps."""
    block, key = _budget(spec)
    return spec[block][key]


def with_length(spec: Spec, frames: int) -> Spec:
    block, key = _budget(spec)
    return spec | {block: spec[block] | {key: frames}}


def _budget(spec: Spec) -> tuple[str, str]:
    return ("dataset", "max_step") if "dataset" in spec else ("env", "max_frame")


def one_round(spec: Spec) -> int:
    """Return the frames from one round of learning to the next."""
    algorithm = spec["agent"]["algorithm"]
    return algorithm.get("time_horizon", algorithm.get("training_frequency", 1)) * spec["env"].get("num_envs", 1)


def scaled(spec: Spec, factor: float) -> Spec:
    """Return the spec with its budget and schedules `factor` times as long, and at least one round of training."""
    spec = copy.deepcopy(spec)
    if factor == 1:
        return spec
    algorithm, period = spec["agent"]["algorithm"], one_round(spec)
    least = algorithm.get("training_start_step", 0) // period + 1
    frames = max(round(length(spec) * factor / period), least) * period
    for schedule in (*algorithm.values(), *spec["agent"]["net"].values()):
        for key in {"end_step", "frame"} & set(schedule if isinstance(schedule, dict) else ()):
            schedule[key] = round(schedule[key] * frames / length(spec))
    return with_length(spec, frames)


def with_meta(spec: Spec, **values: Any) -> Spec:
    return spec | {"meta": spec["meta"] | values}
