"""Noticing that a categorical distribution's support is too narrow for the returns."""

import logging
from collections.abc import Callable

from lab.agent.algorithms.base import Algorithm
from lab.runtime.state import State

logger = logging.getLogger(__name__)


class ClipWarning:
    """Warns, once in a run, when `clip_fraction` is over `limit`. `advice` goes on from "the targets lie"."""

    def __init__(self, limit: float, advice: str) -> None:
        self.limit, self.advice, self.given = limit, advice, False

    def check(self, algorithm: Algorithm, is_harmful: Callable[[], bool] = lambda: True) -> None:
        share = algorithm.diagnostics.get("clip_fraction", 0)
        if share > self.limit and not self.given and is_harmful():
            self.given = True
            logger.warning("At frame %d, %.0f%% of the targets lie %s", algorithm.frame, 100 * share, self.advice)

    def state_dict(self) -> State:
        return {"given": self.given}

    def load_state_dict(self, state: State) -> None:
        self.given = state["given"]
