"""From a spec to a world model's stages."""

import numpy as np

from lab.agent.datasets.config import DatasetConfig
from lab.agent.nets.network import describe_misfit, weights_of
from lab.env.config import EnvConfig
from lab.runtime.checkpoint import read_state, write_state
from lab.runtime.stage import Stage, StageContext
from lab.util.errors import InputError
from lab.util.paths import user_path
from lab.world_model.config import KIND, WorldModelConfig
from lab.world_model.context import PARTS, PipelineContext
from lab.world_model.stages.controller import ControllerStage
from lab.world_model.stages.gradient import MemoryStage, VisionStage
from lab.world_model.stages.latents import LatentStage
from lab.world_model.stages.rollouts import CollectStage, ImportStage

_TRANSFORM_KEYS = ("reward_shift", "reward_scale", "action_clipping", "subsample")  # of the `dataset` block


def world_model_stages(
    config: WorldModelConfig, env: EnvConfig, session: StageContext, dataset: DatasetConfig | None = None
) -> list[Stage]:
    """Return the stages of every round. The last one, the final controller's, is the session's `train` stage."""
    context, rounds = PipelineContext(config, env, session), config.algorithm.rounds
    needed = ["vision", "memory"] if config.controller.use_memory else ["vision"]
    context.vision()  # raises now if the frames are too small for the convolutions
    if config.warm_start is not None:
        _reuse(context, config.warm_start, [*needed, "controller"])
    stages: list[Stage] = []
    episodes = 0
    for number in range(1, rounds + 1):
        tag = f"_{number}" if rounds > 1 else ""
        trained = [part for part in needed if number > 1 or part not in context.model]
        if number == 1 and dataset is not None:
            _refuse_offline_keys(dataset)
            stages.append(ImportStage(context, f"rollouts{tag}", dataset.open()))
            episodes += stages[-1].budget
        elif trained:
            stages.append(CollectStage(context, f"rollouts{tag}", number))
            episodes += stages[-1].budget
        if "vision" in trained:
            stages.append(VisionStage(context, f"vision{tag}", number))
        if "memory" in trained:
            stages.append(LatentStage(context, f"latents{tag}", number, episodes))
            stages.append(MemoryStage(context, f"memory{tag}", number))
        stages.append(ControllerStage(context, "train" if number == rounds else f"controller{tag}", number))
    return stages


def _reuse(context: PipelineContext, file: str, needed: list[str]) -> None:
    """Put another run's parts into the model, as far as `agent.reuse`, if they are like those of this spec."""
    prepath = context.session.prepath
    local_file = prepath and prepath.file("_reused.safetensors", "model")  # so that resuming needs no other folder
    path = local_file if local_file and local_file.is_file() else user_path(file)
    saved = read_state(path) if path.is_file() else {}
    if saved.get("kind") != KIND:
        raise InputError(f"agent.warm_start: there is no world model's file at {file}")
    last = PARTS.index(context.config.reuse)
    wanted = [part for part in PARTS[: last + 1] if part in needed]
    for part in wanted:
        if part not in saved:
            raise InputError(f"agent.warm_start: {file} has no {part}; set agent.reuse to the last part that it has")
        weights = {part: saved[part]} if part == "controller" else saved[part]
        if mismatch := describe_misfit(weights, _untrained(context, part)):
            raise InputError(f"agent.warm_start: the {part} in {file} is not like this spec's: {mismatch}")
    context.model |= {part: saved[part] for part in wanted}
    if local_file and path != local_file:
        write_state(local_file, context.model)


def _untrained(context: PipelineContext, part: str) -> dict[str, np.ndarray]:
    if part == "controller":
        return {part: np.empty(context.controller_shape)}
    return weights_of(context.vision() if part == "vision" else context.memory())


def _refuse_offline_keys(dataset: DatasetConfig) -> None:
    if unused := [*dataset.offline_keys(), *dataset.changed(_TRANSFORM_KEYS)]:
        raise InputError(f"dataset.{unused[0]} cannot apply: a world model takes whole episodes as they are")
