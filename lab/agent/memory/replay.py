"""Off-policy memory: uniform or prioritised, with n-step targets and combined experience replay."""

from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lab.agent.actions import Actions, DiscreteActions
from lab.agent.memory.config import ReplaySettings
from lab.agent.memory.frames import Frame, FrameStore
from lab.agent.memory.mirror import Mirror, fits_on
from lab.agent.memory.priorities import Priorities
from lab.agent.memory.ring import Layout, Ring, row_bytes
from lab.agent.memory.room import check_room
from lab.agent.observations import Observations
from lab.agent.records import VECTOR, Array, Features, Transition, select
from lab.maths.returns import n_step_window
from lab.runtime.state import State


class Batch(NamedTuple, Generic[Array]):
    """B sampled transitions: tensors, or as `Batch[np.ndarray]` arrays."""

    observation: Features
    mask: Array | None  # bool (B, choices)
    action: Array  # (B, slots or dimensions)
    reward: Array  # (B,), summed over up to n steps
    discount: Array  # (B,) of the next observation's value: 0 after a terminal step
    next_observation: Features
    next_mask: Array | None
    weight: Array | None  # (B,) importance weights; None for uniform replay

    def mean(self: "Batch[Any]", losses: Tensor) -> Tensor:
        """Average losses whose last axis is the batch, with the importance weights."""
        return (losses if self.weight is None else losses * self.weight).mean()


class Replay:
    """The newest `max_size` frames. Observations are kept raw, and normalised when sampled.

    Steps are numbered as they come, so the successor of step s is s + num_envs unless that starts an episode.
    """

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
        self.config, self.observations, self.num_envs = config, observations, copies
        self.gamma, self.n_step, self.masked = gamma, n_step, masked
        self.capacity = max(1, config.max_size // copies) * copies
        self._actions = actions
        self._device: torch.device | None = None
        self._allocate(whole_vectors=observations.history == 1)
        self.priorities = Priorities(self.capacity) if prioritised else None
        self._ages = np.zeros(copies, dtype=np.int32)

    def _allocate(self, whole_vectors: bool) -> None:
        """Vectors lie either whole beside each step, which is quickest to read, or frame by frame like images."""
        observations = self.observations
        frames = [Frame(leaf.key, leaf.shape, leaf.dtype) for leaf in observations.images.values()]
        layout = _layout(self._actions, self.masked)
        if observations.vectors and whole_vectors:
            layout["vector"] = layout["next_vector"] = (observations.shapes[VECTOR], np.float32)
        elif observations.vectors:
            frames.append(Frame(VECTOR, (observations.vector_size,), np.dtype(np.float32)))
        if frames:
            layout["age"] = ((), np.int32)
        bytes_each = row_bytes(layout) + sum(row_bytes(FrameStore.layout(frame)) for frame in frames)
        check_room("agent.memory.max_size", self.capacity, bytes_each)
        self.ring = Ring("steps", layout, self.capacity)
        self._view_as_tensors()
        self.frames = {
            each.key: FrameStore(each, self.capacity, self.num_envs, observations.history) for each in frames
        }
        self._vectors: dict[str, Any] = {
            key: self.ring.arrays[key] for key in ("vector", "next_vector") if key in layout
        }

    def _view_as_tensors(self) -> None:
        self._tensors = {key: torch.from_numpy(array) for key, array in self.ring.arrays.items() if key != "starts"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's tensors must view its own arrays."""
        vars(self).update(state)
        self._view_as_tensors()

    def keep_on(self, device: torch.device) -> None:
        """From now on gather observations on `device`, as tensors, if they fit there."""
        frames = [store.ring.arrays["frame"] for store in self.frames.values()]
        if fits_on(device, sum(array.nbytes for array in [*frames, *self._vectors.values()])):
            self._device = device
            self._vectors = {key: Mirror(self.ring, key, device) for key in self._vectors}
            for store in self.frames.values():
                store.keep_on(device)

    def __len__(self) -> int:
        return min(self.ring.added, self.capacity)

    def add(self, transition: Transition) -> None:
        """Keep one step of every environment, or several such steps one after another."""
        before, after = transition.raw_observation, transition.raw_next_observation
        rows: dict[str, Any] = {
            "vector": before.get(VECTOR),
            "next_vector": after.get(VECTOR),
            "mask": transition.mask,
            "next_mask": transition.next_mask,
            "starts": transition.starts,
            "action": transition.action,
            "reward": transition.reward,
            "terminal": transition.terminal,
        }
        if self.frames:
            rows["age"] = np.concatenate([self._age(starts) for starts in transition.starts.reshape(-1, self.num_envs)])
            for key, store in self.frames.items():
                store.add(before[key], after[key], rows["age"])
        self.ring.append(rows, len(transition.reward))

    def _age(self, starts: np.ndarray) -> np.ndarray:
        """Return how many steps into its episode each environment is."""
        self._ages = np.where(starts, 0, self._ages + 1)
        return self._ages

    @property
    def forced(self) -> int:
        """How many of a batch's last samples are the newest steps."""
        return min(self.num_envs, max(1, self.config.batch_size // 2)) if self.config.use_cer else 0

    def choose(self, fractions: np.ndarray) -> np.ndarray:
        """Return the indices of a batch, given a uniform random number in [0, 1) for each sample."""
        if self.priorities is None:
            indices = (fractions * len(self)).astype(np.int64)
        else:
            self.priorities.admit(self.ring.added)
            indices = self.priorities.find(fractions)
        if forced := self.forced:
            indices[-forced:] = np.arange(self.ring.added - forced, self.ring.added) % self.capacity
        return indices

    def sample(self, rng: np.random.Generator, frame: int) -> tuple[Batch[np.ndarray], np.ndarray]:
        """Return a batch, and its indices for `reprioritise`."""
        indices = self.choose(rng.random(self.config.batch_size))
        return self.read(indices, frame), indices

    def read(self, places: np.ndarray, frame: int = 0) -> Batch[np.ndarray]:
        arrays = self.ring.arrays
        if self.n_step == 1:
            last, reward = places, arrays["reward"][places]
            discount = ~arrays["terminal"][places] * np.float32(self.gamma)
        else:
            last, reward, discount = self._look_ahead(places)
        return Batch(
            self._features(places, after=False),
            arrays["mask"][places] if self.masked else None,
            arrays["action"][places],
            reward,
            discount,
            self._features(last, after=True),
            arrays["next_mask"][last] if self.masked else None,
            None if self.priorities is None else self.priorities.weights(places, self.config.beta_spec.at(frame)),
        )

    @property
    def can_gather(self) -> bool:
        return self.priorities is None and self.n_step == 1 and not self.frames and self._device is None

    def gather(self, indices: Tensor) -> Batch:
        """`read` in tensors, which can be recorded."""
        rows = select(self._tensors, indices)
        before, after = (self.observations.normalise({VECTOR: rows[key]}) for key in ("vector", "next_vector"))
        action, reward, discount = rows["action"], rows["reward"], ~rows["terminal"] * self.gamma
        return Batch(before, rows.get("mask"), action, reward, discount, after, rows.get("next_mask"), None)

    def reprioritise(self, places: np.ndarray, errors: Any) -> None:
        """Set priorities from the errors (a tensor) that the batch at `places` gave."""
        if self.priorities is not None:
            size = np.abs(errors.numpy(force=True), dtype=np.float64)
            self.priorities.assign(places, (size + self.config.epsilon) ** self.config.alpha)

    def _steps(self, indices: np.ndarray) -> np.ndarray:
        newest = self.ring.added - 1
        return newest - (newest - indices) % self.capacity

    def _look_ahead(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        arrays = self.ring.arrays
        steps = self._steps(indices) + self.num_envs * np.arange(self.n_step)[:, None]
        window = steps % self.capacity
        follows = (steps < self.ring.added) & ~arrays["starts"][window]
        reward, discount, last = n_step_window(
            arrays["reward"][window], arrays["terminal"][window], follows, self.gamma
        )
        return window[last, np.arange(len(indices))], reward.astype(np.float32), discount.astype(np.float32)

    def _features(self, indices: np.ndarray, after: bool) -> Features:
        arrays = self.ring.arrays
        features = {
            key: store.stacks(self._steps(indices), arrays["age"][indices], after) for key, store in self.frames.items()
        }
        if self._vectors:
            features[VECTOR] = self._vectors["next_vector" if after else "vector"][indices]
        return self.observations.normalise(features)

    def state_dict(self) -> State:
        return {
            "ring": self.ring.state_dict(),
            "frames": {key: store.state_dict() for key, store in self.frames.items()},
            "priorities": None if self.priorities is None else self.priorities.state_dict(),
            "ages": self._ages,
        }

    def load_state_dict(self, state: State) -> None:
        if VECTOR in self.frames and VECTOR not in state["frames"]:
            # This run began with whole stacks, and keeps to them, since its saved segments never change.
            self._allocate(whole_vectors=True)
            if self._device is not None:
                self.keep_on(self._device)
        self.ring.load_state_dict(state["ring"])
        for key, store in self.frames.items():
            store.load_state_dict(state["frames"][key])
        if self.priorities is not None:
            self.priorities.load_state_dict(state["priorities"])
        self._ages = state["ages"]


def _layout(actions: Actions, masked: bool) -> Layout:
    discrete = isinstance(actions, DiscreteActions)
    layout: Layout = {
        "starts": ((), bool),
        "action": ((actions.size,), np.int64 if discrete else np.float32),
        "reward": ((), np.float32),
        "terminal": ((), bool),
    }
    if masked and isinstance(actions, DiscreteActions):
        layout["mask"] = layout["next_mask"] = ((sum(actions.choices),), bool)
    return layout
