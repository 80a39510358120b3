"""Images and stacked vectors in replay: each frame is stored once, and stacks are put together when sampled."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from lab.agent.memory.mirror import Mirror
from lab.agent.memory.ring import Layout, Ring
from lab.runtime.state import Segment, State


@dataclass(frozen=True)
class Frame:
    """One observation's part of a network's input. Stacks are joined along the first axis of `shape`."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype


class FrameStore:
    """Holds the frame that each step led to, and apart from those, the frames that each episode began with.

    That is one frame, repeated, unless the episode is joined in its middle, as a dataset's may be.
    """

    def __init__(self, leaf: Frame, capacity: int, num_envs: int, history: int) -> None:
        self.leaf, self.num_envs, self.history = leaf, num_envs, history
        # The oldest steps look back further than the replay itself reaches.
        self.ring = Ring(leaf.key, self.layout(leaf), capacity + history * num_envs)
        self.first_frames: dict[int, np.ndarray] = {}
        self._frames: Any = self.ring.arrays["frame"]

    def keep_on(self, device: torch.device) -> None:
        self._frames = Mirror(self.ring, "frame", device)

    @staticmethod
    def layout(leaf: Frame) -> Layout:
        return {"frame": (leaf.shape, leaf.dtype)}

    def add(self, stacks: np.ndarray, next_stacks: np.ndarray, ages: np.ndarray) -> None:
        for row in np.flatnonzero(ages == 0).tolist():
            first = stacks[row].reshape(-1, *self.leaf.shape)
            self.first_frames[self.ring.added + row] = (first[-1:] if (first == first[-1]).all() else first).copy()
        self.ring.append({"frame": next_stacks[:, -self.leaf.shape[0] :]}, len(ages))
        oldest_kept = self.ring.added - self.ring.capacity
        while (step := next(iter(self.first_frames), oldest_kept)) < oldest_kept:
            del self.first_frames[step]

    def stacks(self, steps: np.ndarray, ages: np.ndarray, after: bool) -> Any:
        """Return the stacked frames before or after these steps, given how far into its episode each is."""
        back = np.arange(self.history - 1, -1, -1) + (not after)
        frames = self._frames[(steps[:, None] - back * self.num_envs) % self.ring.capacity]
        young = np.flatnonzero(ages < back[0])
        starts, counts = steps[young] - ages[young] * self.num_envs, back[0] - ages[young]
        for sample, start, count in zip(young.tolist(), starts.tolist(), counts.tolist(), strict=True):
            first = self.first_frames[start][-count:]
            frames[sample, :count] = first if isinstance(frames, np.ndarray) else frames.new_tensor(first)
        return frames.reshape(len(steps), -1, *self.leaf.shape[1:])

    def _read_first_frames(self, start: int, stop: int) -> dict[str, np.ndarray]:
        rows = [(step, frame) for step in range(start, stop) for frame in self.first_frames.get(step, ())]
        frames = np.array([frame for _, frame in rows], self.leaf.dtype)
        return {"step": np.array([step for step, _ in rows], np.int64), "frame": frames.reshape(-1, *self.leaf.shape)}

    def state_dict(self) -> State:
        sealed = self.ring.sealed()
        read = self._read_first_frames
        segments = [
            Segment(f"{self.leaf.key}-first-{start}", partial(read, start, start + sealed.step)) for start in sealed
        ]
        return {"ring": self.ring.state_dict(), "segments": segments, "tail": read(sealed.stop, self.ring.added)}

    def load_state_dict(self, state: State) -> None:
        self.ring.load_state_dict(state["ring"])
        self.first_frames = {}
        for part in [*(segment.read() for segment in state["segments"]), state["tail"]]:
            steps, rows = np.unique(part["step"], return_index=True)
            self.first_frames.update(zip(steps.tolist(), np.split(part["frame"], rows)[1:], strict=True))
