"""From a spec to a world model's stages."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lab.agent.nets.network import describe_misfit, weights_of
from lab.env.config import EnvConfig
from lab.runtime.checkpoint import read_state, write_state
from lab.runtime.stage import Stage, StageContext
from lab.util.errors import InputError
from lab.world_model.config import KIND, WorldModelConfig
from lab.world_model.controller import ControllerStage
from lab.world_model.learning import LatentStage, MemoryStage, VisionStage
from lab.world_model.rollouts import CollectStage, ImportStage
from lab.world_model.workshop import PARTS, Workshop

if TYPE_CHECKING:
    from lab.agent.datasets.config import DatasetConfig

_TRANSFORM_KEYS = ("reward_shift", "action_clipping", "subsample")  # of the `dataset` block


def world_model_stages(
    config: WorldModelConfig, env: EnvConfig, context: StageContext, dataset: DatasetConfig | None = None
) -> list[Stage]:
    """Return the stages of every round. The last one, the final controller's, is the session's `train` stage."""
    workshop, rounds = Workshop(config, env, context), config.algorithm.rounds
    needed = ["vision", "memory"] if config.controller.use_memory else ["vision"]
    workshop.vision()  # a misfit between the frames and the convolutions is found now
    if config.warm_start is not None:
        _reuse(workshop, config.warm_start, [*needed, "controller"])
    stages: list[Stage] = []
    episodes = 0
    for number in range(1, rounds + 1):
        tag = f"_{number}" if rounds > 1 else ""
        trained = [part for part in needed if number > 1 or part not in workshop.model]
        if number == 1 and dataset is not None:
            _refuse_offline_keys(dataset)
            stages.append(ImportStage(workshop, f"rollouts{tag}", dataset.open()))
            episodes += stages[-1].budget
        elif trained:
            stages.append(CollectStage(workshop, f"rollouts{tag}", number))
            episodes += stages[-1].budget
        if "vision" in trained:
            stages.append(VisionStage(workshop, f"vision{tag}", number))
        if "memory" in trained:
            stages.append(LatentStage(workshop, f"latents{tag}", number, episodes))
            stages.append(MemoryStage(workshop, f"memory{tag}", number))
        stages.append(ControllerStage(workshop, "train" if number == rounds else f"controller{tag}", number))
    return stages


def _reuse(workshop: Workshop, file: str, needed: list[str]) -> None:
    """Put another run's parts into the model, as far as `agent.reuse`, if they are like those of this spec."""
    prepath = workshop.context.prepath
    own_copy = prepath and prepath.file("_reused.safetensors", "model")  # so that resuming needs no other folder
    path = own_copy if own_copy and own_copy.is_file() else Path(file).expanduser()
    saved = read_state(path) if path.is_file() else {}
    if saved.get("kind") != KIND:
        raise InputError(f"agent.warm_start: there is no world model's file at {file}")
    last = PARTS.index(workshop.config.reuse)
    wanted = [part for part in PARTS[: last + 1] if part in needed]
    for part in wanted:
        if part not in saved:
            raise InputError(f"agent.warm_start: {file} has no {part}; set agent.reuse to the last part that it has")
        weights = {part: saved[part]} if part == "controller" else saved[part]
        if misfit := describe_misfit(weights, _untrained(workshop, part)):
            raise InputError(f"agent.warm_start: the {part} in {file} is not like this spec's: {misfit}")
    workshop.model |= {part: saved[part] for part in wanted}
    if own_copy and path != own_copy:
        write_state(own_copy, workshop.model)


def _untrained(workshop: Workshop, part: str) -> dict[str, np.ndarray]:
    if part == "controller":
        return {part: np.empty(workshop.controller_shape)}
    return weights_of(workshop.vision() if part == "vision" else workshop.memory())


def _refuse_offline_keys(dataset: DatasetConfig) -> None:
    if unused := [*dataset.offline_keys(), *dataset.changed(_TRANSFORM_KEYS)]:
        raise InputError(f"dataset.{unused[0]} cannot apply: a world model takes whole episodes as they are")
