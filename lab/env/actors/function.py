"""Acting by a plain function, from one raw observation to the environment's action."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.env.spaces import Batched, batch_leaves, nest_leaves, space_leaves
from lab.util.errors import InputError
from lab.util.trees import map_tree

logger = logging.getLogger(__name__)


class FunctionActor:
    """Calls the function for each environment in turn, with a copy of its observation."""

    def __init__(self, function: Callable[[Any], Any], action_space: Space, name: str | None = None) -> None:
        self.name = name or str(getattr(function, "__name__", type(function).__name__))
        if isinstance(function, type) or not callable(function):
            raise InputError(f"{self.name} should be a function from an observation to an action (found {function!r})")
        self._function, self._space = function, action_space
        self._parts: dict[str, Any] = space_leaves(action_space)
        self._has_clipped = False

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> Batched:
        actions = [self._act(observation, index) for index in range(len(starts))]
        return nest_leaves(self._space, map(np.stack, zip(*actions, strict=True)))

    def _act(self, observations: Batched, index: int) -> list[np.ndarray]:
        try:
            action = self._function(map_tree(lambda part: np.array(part[index])[()], observations))
        except Exception as error:
            raise InputError(f"{self.name} raised {type(error).__name__}: {error}") from error
        try:
            given = batch_leaves(self._space, action)
            return [self._fitted(given[path], part) for path, part in self._parts.items()]
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{self.name} returned {action!r}, which is not an action of {self._space}") from None

    def _fitted(self, given: np.ndarray, space: Any) -> np.ndarray:
        values = given.astype(float).reshape(space.shape)
        if not np.isfinite(values).all():
            raise ValueError
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            values = values.astype(space.dtype)
            clipped = values.clip(space.low, space.high)
            if not self._has_clipped and (clipped != values).any():
                self._has_clipped = True
                logger.warning("%s returned actions outside %s, which are clipped", self.name, space)
            return clipped
        if (values != (whole := values.astype(space.dtype))).any() or whole not in space:
            raise ValueError
        return whole
