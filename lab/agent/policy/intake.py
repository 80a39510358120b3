"""From what a caller hands to `Policy.act` to a batch of one, as the collector would have given it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from lab.env.audit import Audit, is_due
from lab.env.masks import MASK_KEY, MaskReader, observes_mask
from lab.env.spaces import Batched
from lab.env.wrappers.preprocessing import fit_picture, is_picture
from lab.runtime.state import State
from lab.util.errors import InputError

logger = logging.getLogger(__name__)


class Intake:
    """Checks an observation and its mask, and preprocesses pictures that are still raw."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, masked: bool) -> None:
        self._space, self._masks = observation_space, MaskReader(action_space)
        self._observes_mask, self._expects_mask = observes_mask(observation_space, action_space), masked
        self._margins: Sequence[int] | None = None
        self._raw_shapes: dict[str, Sequence[int]] = {}
        self._audit, self._calls = Audit(observation_space), 0

    def learn_preprocessing(self, policy: State) -> None:
        """Take what a saved policy says of it. Its grey and its size show in the observation space."""
        self._margins, self._raw_shapes = policy.get("image_crop"), policy.get("raw_shapes", {})

    def read(self, observation: Any, mask: Any) -> tuple[Batched, np.ndarray | None]:
        batch = self._as_batch(self._space, observation, ())
        self._calls += 1
        if is_due(self._calls):
            self._audit.check(observation)
            while self._audit.misfits:
                logger.warning("%s", self._audit.misfits.popitem()[1])
        return batch, self._allowed(observation[MASK_KEY] if mask is None and self._observes_mask else mask)

    def _allowed(self, mask: Any) -> np.ndarray | None:
        if mask is None:
            if self._expects_mask:
                self._expects_mask = False
                logger.warning("This policy was trained with action masks. Without `mask=` it may take illegal actions")
            return None
        try:
            return self._masks.read({MASK_KEY: mask}, final=False)[None]
        except ValueError as error:
            raise InputError(f"the action mask {error}") from None

    def _as_batch(self, space: spaces.Space, observation: Any, keys: tuple[str, ...]) -> Batched:
        if isinstance(space, spaces.Dict):
            needed = [key for key, part in space.items() if not isinstance(part, spaces.Text)]
            if not isinstance(observation, Mapping) or not all(key in observation for key in needed):
                raise InputError(f"the observation must be a dict with the keys {needed}")
            return {key: self._as_batch(space[key], observation[key], (*keys, str(key))) for key in needed}
        if isinstance(space, spaces.Tuple):
            if not isinstance(observation, Sequence | np.ndarray) or len(observation) != len(space):
                raise InputError(f"the observation must be a tuple of {len(space)} parts")
            return tuple(self._as_batch(part, observation[at], (*keys, str(at))) for at, part in enumerate(space))
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise InputError("this is the (observation, info) pair that `reset` returns; pass only the observation")
        array, shape = np.array(observation), space.shape or ()
        if array.shape != shape and array.dtype == space.dtype == np.uint8 and is_picture(shape):
            array = self._preprocessed(array, shape, self._raw_shapes.get("/".join(keys)))
        if array.shape != shape:
            raise InputError(
                f"the observation has shape {np.shape(observation)}, but the policy was trained on {space}"
            )
        return array[None]

    def _preprocessed(self, picture: np.ndarray, shape: tuple[int, ...], raw_shape: Sequence[int] | None) -> np.ndarray:
        """A picture of another size than the environment's is not cropped: the caller has done that."""
        if not is_picture(picture.shape) and picture.shape != tuple(raw_shape or ()):
            return picture
        uncropped = raw_shape is None or picture.shape[:2] == tuple(raw_shape[:2])
        return fit_picture(picture, shape, self._margins if uncropped else None)
