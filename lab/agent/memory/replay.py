"""Off-policy memory: storage with a sampler, and combined experience replay."""

from typing import Any

import numpy as np
import torch

from lab.agent.actions import Actions
from lab.agent.memory.config import ReplayConfig, ReplaySettings, is_own
from lab.agent.memory.hindsight import Hindsight
from lab.agent.memory.own import Extensible, build_own, own_class
from lab.agent.memory.priorities import Priorities
from lab.agent.memory.samplers import PrioritisedSampler, Sampler, only_chooses
from lab.agent.memory.storage import Batch, Storage
from lab.agent.observations import Observations
from lab.runtime.state import State
from lab.util.errors import InputError


class Replay(Storage, Extensible):
    """The newest `max_size` frames, from which `sampler` draws batches."""

    _managed = (
        *("config", "observations", "num_envs", "masked", "capacity", "ring", "frames", "_sampler"),
        *("_actions", "_device", "_ages", "_tensors", "_vectors", "_carried", "_input_count", "_hindsight"),
    )
    _hindsight: Hindsight | None = None

    def __init__(
        self,
        config: ReplaySettings,
        observations: Observations,
        actions: Actions,
        copies: int,
        *,
        gamma: float,
        n_step: int = 1,
        prioritised: bool = False,
        masked: bool = False,
    ) -> None:
        super().__init__(config, observations, actions, copies, gamma=gamma, n_step=n_step, masked=masked)
        self._sampler = PrioritisedSampler(self) if prioritised else Sampler(self)

    @property
    def sampler(self) -> Any:
        """The `Sampler`. A subclass may keep something else under this name, which then has no say in the draws."""
        return vars(self).get("sampler", self._sampler)

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        vars(self)["_sampler" if isinstance(sampler, Sampler) else "sampler"] = sampler

    @property
    def priorities(self) -> Priorities | None:
        return self._sampler.priorities if isinstance(self._sampler, PrioritisedSampler) else None

    @priorities.setter
    def priorities(self, priorities: Priorities | None) -> None:
        if priorities is None:
            self._sampler = Sampler(self)
        else:
            self._sampler = PrioritisedSampler(self)
            self._sampler.priorities = priorities

    @property
    def forced(self) -> int:
        """How many of a batch's last samples are the newest steps."""
        return min(self.num_envs, max(1, self.config.batch_size // 2)) if self.config.use_cer else 0

    def relabel_with(self, hindsight: Hindsight) -> None:
        """Give samples other goals, whichever sampler chooses them."""
        self._hindsight = hindsight

    def keep_on(self, device: torch.device) -> None:
        if getattr(self.config, "her", None) is None:  # goals are relabelled in NumPy
            super().keep_on(device)

    def choose(self, fractions: np.ndarray) -> np.ndarray:
        """Return the indices of a batch, given a uniform random number in [0, 1) for each sample."""
        indices = self._sampler.choose(fractions)
        if not self.has_built_in_sampler:
            indices = self._checked(np.asarray(indices))
        if forced := self.forced:
            indices[-forced:] = np.arange(self.ring.added - forced, self.ring.added) % self.capacity
        return indices

    def _checked(self, indices: np.ndarray) -> np.ndarray:
        """An empty row of the ring would be learnt from without complaint."""
        found = f"{indices.dtype} of shape {indices.shape}"
        if indices.size and indices.ndim == 1 and indices.dtype.kind in "iu":
            if indices.min() >= 0 and indices.max() < len(self):
                return indices.astype(np.int64)
            found += f", from {indices.min()} to {indices.max()}"
        raise InputError(
            f"{type(self._sampler).__name__}.choose must return a vector of integers from 0 to {len(self) - 1}, "
            f"but gave {found}"
        )

    def sample(self, rng: np.random.Generator, frame: int) -> tuple[Batch[np.ndarray], np.ndarray]:
        """Return a batch, and its indices for `reprioritise`."""
        indices = self.choose(rng.random(self.config.batch_size))
        batch = self.read(indices, frame)
        if self._hindsight is not None:
            batch = self._hindsight.relabel(batch, indices, rng)
        return self._sampler.rewrite(batch, indices, rng), indices

    def read(self, places: np.ndarray, frame: int = 0) -> Batch[np.ndarray]:
        weights = self._sampler.weights(places, frame)
        if weights is not None and np.shape(weights) != np.shape(places):  # they would be broadcast over the losses
            raise InputError(
                f"{type(self._sampler).__name__}.weights must return one number for each of {len(places)} samples, "
                f"but gave the shape {np.shape(weights)}"
            )
        return self.read_batch(places, weights)

    def reprioritise(self, places: np.ndarray, errors: torch.Tensor) -> None:
        """Tell the sampler the errors that the batch at these indices gave."""
        self._sampler.update(places, errors)

    @property
    def has_built_in_sampler(self) -> bool:
        return type(self._sampler) in (Sampler, PrioritisedSampler)

    @property
    def can_gather(self) -> bool:
        """Whether `gather` gives all that `sample` would."""
        plain = self.n_step == 1 and not self.frames and self._device is None and self._hindsight is None
        return plain and only_chooses(self._sampler)

    def _extensibles(self) -> list[Extensible]:
        return [self, self._sampler]

    def state_dict(self) -> State:
        state = super().state_dict() | {"priorities": None if self.priorities is None else self.priorities.state_dict()}
        sampler = self._sampler.state_dict()
        return state | ({"sampler": sampler} if sampler else {}) | self._own_state()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if self.priorities is not None:
            self.priorities.load_state_dict(state["priorities"])
        self._sampler.load_state_dict(state.get("sampler", {}))
        self._load_own_state(state)


def replay_for(
    config: ReplayConfig, observations: Observations, actions: Actions, num_envs: int, **options: Any
) -> Replay:
    """Return the replay that the block names, or one with the sampler that it names. `options` are `Replay`'s."""
    arguments = config, observations, actions, num_envs
    if not is_own(config.name):
        return Replay(*arguments, prioritised=config.name == "PrioritizedReplay", **options)
    kind = own_class(config.name, Sampler, Replay)
    if issubclass(kind, Replay):
        return build_own(kind, *arguments, **options | config.kwargs)
    replay = Replay(*arguments, **options)
    replay._sampler = build_own(kind, replay, **config.kwargs)
    return replay
