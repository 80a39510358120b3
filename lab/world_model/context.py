"""What a session's stages share: the environment's spaces, the model so far, the files and the executor."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from lab.agent.actions import BoxActions, NestedActions, describe_actions
from lab.agent.nets.network import load_weights
from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.spaces.masks import MASK_KEY
from lab.experience.spaces import space_to_json
from lab.runtime.checkpoint import write_state
from lab.runtime.executors.base import Executor
from lab.runtime.executors.inline import InlineExecutor
from lab.runtime.stage import StageContext
from lab.runtime.state import State
from lab.util.devices import choose_device
from lab.util.errors import InputError
from lab.util.paths import Prepath
from lab.util.seeding import derive_seed
from lab.world_model.config import KIND, WorldModelConfig
from lab.world_model.memory import MemoryRNN
from lab.world_model.vision import Vision

PARTS = ("vision", "memory", "controller")  # each depends on those before it
LARGE_NETWORK = 300_000  # parameters from which `gpu: auto` takes a GPU
_DECODER = ("expand.", "deconvolutions.")

Network = TypeVar("Network", bound=nn.Module)


class PipelineContext:
    """`model` is the policy's state so far: each stage puts its part there when it ends."""

    def __init__(self, config: WorldModelConfig, env: EnvConfig, session: StageContext) -> None:
        self.config, self.env, self.session = config, env, session
        with make_env(env) as sample:
            self.frames, self.actions = _frame_space(sample.observation_space), describe_actions(sample.action_space)
            masked = bool(self.actions.choices) and MASK_KEY in sample.reset(seed=0)[1]
        self._check_config()
        self.model: State = {
            "kind": KIND,
            "observation_space": space_to_json(self.frames),
            "action_space": space_to_json(self.actions.space),
            "image_crop": env.image_crop,
            "masked": masked,
        }
        self.engine = "torch"  # of the stage that last took a gradient step in this process
        self.replays = session.engine != "torch" and not session.debug  # the policy's step, in episodes
        self.rollout_files: list[str] = []  # those of every finished round, in order

    @property
    def prepath(self) -> Prepath:
        assert self.session.prepath is not None
        return self.session.prepath

    @property
    def rollout_folder(self) -> Path:
        return self.prepath.folder / "episodes" / self.prepath.stem

    @property
    def latent_folder(self) -> Path:
        return self.prepath.file("_latents", "model")

    @cached_property
    def executor(self) -> Executor:
        return (self.session.open_executor or InlineExecutor)()

    @property
    def controller_shape(self) -> tuple[int, int]:
        """A row for each feature and one of biases, by a column for each output."""
        remembered = self.config.memory.hidden_size if self.config.controller.use_memory else 0
        return self.config.vision.latent_size + remembered + 1, self.actions.outputs

    def seed(self, *keys: int | str) -> int:
        return derive_seed(self.session.seed, *keys)

    def rng(self, *keys: int | str) -> np.random.Generator:
        return np.random.default_rng(self.seed(*keys))

    def vision(self) -> Vision:
        return self._build("vision", lambda: Vision(self.config.vision, self.frames.shape))

    def memory(self) -> MemoryRNN:
        sizes = self.config.vision.latent_size, self.actions.outputs
        return self._build("memory", lambda: MemoryRNN(self.config.memory, *sizes))

    def acting_model(self) -> State:
        """Return the model without the decoder, which is most of it and need not travel to workers."""
        vision = self.model["vision"].items()
        return self.model | {"vision": {key: array for key, array in vision if not key.startswith(_DECODER)}}

    def save(self, part: str) -> None:
        """Write the model as far as `part`, for other runs to start from."""
        later = PARTS[PARTS.index(part) + 1 :]
        state = {key: value for key, value in self.model.items() if key not in later}
        write_state(self.prepath.file(f"_{part}.safetensors", "model"), state)

    def close(self) -> None:
        if executor := vars(self).pop("executor", None):
            executor.close()

    def _build(self, part: str, make: Callable[[], Network]) -> Network:
        """Return a new network on its device, with the model's weights if it has them."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed(part))
            network = make()
        if part in self.model:
            load_weights(network, self.model[part])
        large = sum(parameter.numel() for parameter in network.parameters()) >= LARGE_NETWORK
        return network.to(choose_device(self.config.algorithm.gpu, self.session.device_slot, large))

    def _check_config(self) -> None:
        if isinstance(self.actions, NestedActions):
            raise InputError(f"a world model cannot take Dict or Tuple actions, and these are {self.actions.space}")
        if self.env.history > 1:
            raise InputError("env.frame_op: a world model sees single frames and remembers the rest; set it to null")
        if self.env.normalize_obs:
            raise InputError("env.normalize_obs: a world model sees frames as they are; set it to false")
        for key, given in (
            ("rollouts.action_range", self.config.rollouts.action_range),
            ("controller.initial_action", self.config.controller.initial_action),
        ):
            if given is not None and not (isinstance(self.actions, BoxActions) and len(given) == self.actions.size):
                raise InputError(
                    f"agent.{key} should have an entry for each dimension of a Box action, "
                    f"but it has {len(given)} and the action space is {self.actions.space}"
                )


def _frame_space(space: spaces.Space) -> spaces.Box:
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and (*space.shape, 1)[2:] in ((1,), (1, 1), (3, 1)):
        return space
    raise InputError(
        f"a world model sees uint8 images, grey or with RGB last, but the observation space is {space}; "
        "env.from_pixels: true shows it what the environment draws"
    )
