"""The steps that a replay holds, read as batches with n-step returns."""

from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lab.agent.actions import Actions
from lab.agent.memory.carried import carried_features, carried_layout, carried_rows, check_carried
from lab.agent.memory.config import ReplaySettings
from lab.agent.memory.frames import Frame, FrameStore
from lab.agent.memory.mirror import Mirror, fits_on
from lab.agent.memory.ring import Layout, Ring, row_bytes
from lab.agent.memory.room import check_room
from lab.agent.observations import Observations
from lab.agent.records import VECTOR, Array, Features, Transition, extras_of, select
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

    @property
    def extras(self) -> dict[str, Array]:
        return extras_of(self.observation)

    def mean(self: "Batch[Any]", losses: Tensor) -> Tensor:
        """Average losses whose last axis is the batch, with the importance weights."""
        return (losses if self.weight is None else losses * self.weight).mean()


class Storage:
    """The newest `max_size` frames. Observations are kept raw, and normalised when read.

    Steps are numbered as they come, so the successor of step s is s + num_envs unless that starts an episode,
    which `ring.arrays["starts"]` says. Its index is s mod `capacity`.
    """

    def __init__(
        self,
        config: ReplaySettings,
        observations: Observations,
        actions: Actions,
        num_envs: int,
        *,
        gamma: float,
        n_step: int,
        masked: bool,
    ) -> None:
        self.config, self.observations, self.num_envs = config, observations, num_envs
        self.gamma, self.n_step, self.masked = gamma, n_step, masked
        self.capacity = max(1, config.max_size // num_envs) * num_envs
        self._actions = actions
        self._device: torch.device | None = None
        self._allocate(whole_vectors=observations.history == 1)
        self._input_count = len(observations.shapes)
        self._ages = np.zeros(num_envs, dtype=np.int32)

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
        self._carried: dict[str, np.ndarray] = {}
        self._view_as_tensors()
        self.frames = {
            each.key: FrameStore(each, self.capacity, self.num_envs, observations.history) for each in frames
        }
        self._vectors: dict[str, Any] = {
            key: self.ring.arrays[key] for key in ("vector", "next_vector") if key in layout
        }

    def _carry(self, rows: dict[str, np.ndarray]) -> None:
        """Give the empty ring columns for what these rows carry, which only a first step reveals."""
        if layout := carried_layout(rows):
            check_room("agent.memory.max_size", self.capacity, row_bytes(layout))
            self.ring.widen(layout)
            self._carried = {key: self.ring.arrays[key] for key in layout}
            self._view_as_tensors()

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
        if self._carried or len(before) > self._input_count:
            carried = carried_rows(before, after)
            if not self.ring.added:
                self._carry(carried)
            check_carried(carried, self._carried)
            rows |= carried
        if self.frames:
            rows["age"] = np.concatenate([self._age(starts) for starts in transition.starts.reshape(-1, self.num_envs)])
            for key, store in self.frames.items():
                store.add(before[key], after[key], rows["age"])
        self.ring.append(rows, len(transition.reward))

    def _age(self, starts: np.ndarray) -> np.ndarray:
        """Return how many steps into its episode each environment is."""
        self._ages = np.where(starts, 0, self._ages + 1)
        return self._ages

    def read_batch(self, indices: np.ndarray, weight: np.ndarray | None = None) -> Batch[np.ndarray]:
        arrays = self.ring.arrays
        if self.n_step == 1:
            last, reward = indices, arrays["reward"][indices]
            discount = ~arrays["terminal"][indices] * np.float32(self.gamma)
        else:
            last, reward, discount = self._look_ahead(indices)
        return Batch(
            self.observations.normalise(self.raw_features(indices, after=False)),
            arrays["mask"][indices] if self.masked else None,
            arrays["action"][indices],
            reward,
            discount,
            self.observations.normalise(self.raw_features(last, after=True)),
            arrays["next_mask"][last] if self.masked else None,
            weight,
        )

    def gather(self, indices: Tensor) -> Batch:
        """`read_batch` in tensors, which can be recorded. Only for one-step returns and whole vectors."""
        rows = select(self._tensors, indices)
        before, after = (self.observations.normalise({VECTOR: rows[key]}) for key in ("vector", "next_vector"))
        before, after = before | carried_features(rows, after=False), after | carried_features(rows, after=True)
        action, reward, discount = rows["action"], rows["reward"], ~rows["terminal"] * self.gamma
        return Batch(before, rows.get("mask"), action, reward, discount, after, rows.get("next_mask"), None)

    def step_numbers(self, indices: np.ndarray) -> np.ndarray:
        """Return the numbers of the steps that lie at these indices."""
        newest = self.ring.added - 1
        return newest - (newest - indices) % self.capacity

    def _look_ahead(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        arrays = self.ring.arrays
        steps = self.step_numbers(indices) + self.num_envs * np.arange(self.n_step)[:, None]
        window = steps % self.capacity
        follows = (steps < self.ring.added) & ~arrays["starts"][window]
        reward, discount, last = n_step_window(
            arrays["reward"][window], arrays["terminal"][window], follows, self.gamma
        )
        return window[last, np.arange(len(indices))], reward.astype(np.float32), discount.astype(np.float32)

    def raw_features(self, indices: np.ndarray, after: bool) -> Features:
        """Return the observations before or after these steps, not normalised, with what they carry."""
        arrays = self.ring.arrays
        features = {
            key: store.stacks(self.step_numbers(indices), arrays["age"][indices], after)
            for key, store in self.frames.items()
        }
        if self._vectors:
            features[VECTOR] = self._vectors["next_vector" if after else "vector"][indices]
        if self._carried:
            features |= select(carried_features(self._carried, after), indices)
        return features

    def state_dict(self) -> State:
        return {
            "ring": self.ring.state_dict(),
            "frames": {key: store.state_dict() for key, store in self.frames.items()},
            "ages": self._ages,
        }

    def load_state_dict(self, state: State) -> None:
        if VECTOR in self.frames and VECTOR not in state["frames"]:
            # This run began with whole stacks, and keeps to them, since its saved segments never change.
            self._allocate(whole_vectors=True)
            if self._device is not None:
                self.keep_on(self._device)
        self._carry(state["ring"]["tail"])
        self.ring.load_state_dict(state["ring"])
        for key, store in self.frames.items():
            store.load_state_dict(state["frames"][key])
        self._ages = state["ages"]


def _layout(actions: Actions, masked: bool) -> Layout:
    layout: Layout = {
        "starts": ((), bool),
        "action": ((actions.size,), actions.dtype),
        "reward": ((), np.float32),
        "terminal": ((), bool),
    }
    if masked and actions.choices:
        layout["mask"] = layout["next_mask"] = ((sum(actions.choices),), bool)
    return layout
