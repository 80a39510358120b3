"""The observation that an agent acts on while it trains."""

import numpy as np

from lab.agent.observations import Observations
from lab.agent.records import VECTOR, Features
from lab.env.spaces import Batched
from lab.experience.episode import Step
from lab.runtime.state import State


class FrameStack:
    """Each environment's last observations, joined: `raw`, and as the network sees them, `normalised`.

    `starts` flags the environments in which an episode begins. The normaliser learns from exactly the observations that
    are acted on. Arrays are replaced and never overwritten, so a transition may keep them.
    """

    raw: Features

    def __init__(self, observations: Observations, first: Batched, num_envs: int) -> None:
        self._observations, self._normaliser = observations, observations.normaliser
        self._no_starts = np.zeros(num_envs, bool)
        self.load_state_dict({"raw": self._stacked(first), "starts": ~self._no_starts})

    def start(self, first: Batched) -> None:
        """Prepare for a run's first action."""
        if self._normaliser is not None:
            self._normaliser.update(self._observations.encode(first)[VECTOR])
        self.normalised = self._observations.normalise(self.raw)

    def push(self, step: Step, current: Batched, idle: np.ndarray | None = None) -> tuple[Features, Features]:
        """Move on to `current`, and return the step's next observation, normalised and raw.

        The two differ where an episode ended: `current` is then the first observation of the next. Rows of
        it that are `idle` will not be acted on.
        """
        observations, past = self._observations, self.raw
        newest = observations.encode(step.next_observation)
        self.raw = raw_next = observations.remember(past, newest)
        self.starts = self._no_starts
        if step.ended:
            self.starts = step.terminated | step.truncated
            newest = observations.encode(current)
            self.raw = observations.remember(past, newest, self.starts)
        if self._normaliser is not None:
            self._normaliser.update(newest[VECTOR] if idle is None else newest[VECTOR][~idle])
        self.normalised = observations.normalise(self.raw)
        return observations.normalise(raw_next) if step.ended else self.normalised, raw_next

    def restart(self, current: Batched, restarted: np.ndarray) -> None:
        """Begin anew in the environments flagged in an (N,) array."""
        raw = {key: part.copy() for key, part in self.raw.items()}
        for key, fresh in self._stacked(current).items():
            raw[key][restarted] = fresh[restarted]
        self.load_state_dict({"raw": raw, "starts": self.starts | restarted})

    def state_dict(self) -> State:
        return {"raw": self.raw, "starts": self.starts}

    def load_state_dict(self, state: State) -> None:
        """The normaliser must be loaded first."""
        self.raw, self.starts = state["raw"], state["starts"]
        self.normalised = self._observations.normalise(self.raw)

    def _stacked(self, first: Batched) -> Features:
        return self._observations.remember(None, self._observations.encode(first))
