"""From what a caller hands to `Policy.act` to a batch, as the collector would have given it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from lab.env.spaces import NESTED_SPACES, Batched, batch_leaves, nest_leaves, space_leaves
from lab.env.spaces.audit import Audit, is_due
from lab.env.spaces.masks import MASK_KEY, MaskReader, observes_mask
from lab.env.wrappers.preprocessing import fit_picture, is_picture
from lab.runtime.state import State
from lab.util.errors import InputError
from lab.util.trees import concatenate, count_rows, leaves, take

logger = logging.getLogger(__name__)


class Intake:
    """Checks an observation and its mask, and preprocesses pictures that are still raw."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, masked: bool) -> None:
        self._space, self._action_space, self._masks = observation_space, action_space, MaskReader(action_space)
        self._observes_mask, self._expects_mask = observes_mask(observation_space, action_space), masked
        self._margins: Sequence[int] | None = None
        self._raw_shapes: dict[str, Sequence[int]] = {}
        self._audit, self._calls = Audit(observation_space), 0

    def learn_preprocessing(self, policy: State) -> None:
        """Take what a saved policy says of it. Its grey and its size show in the observation space."""
        self._margins, self._raw_shapes = policy.get("image_crop"), policy.get("raw_shapes", {})

    def read(self, observation: Any, mask: Any) -> tuple[Batched, np.ndarray | None, int | None]:
        """Return the batch, its mask, and how many observations were given if they were a batch."""
        try:
            batch, count = self._as_batch(self._space, observation, ()), None
        except InputError as error:
            try:
                batch = self._from_several(observation)
            except ValueError:
                raise error from None
            count = count_rows(batch)
        else:
            self._check(observation)
        if mask is None and self._observes_mask:
            rows = [take(batch[MASK_KEY], row) for row in range(count or 1)]
        elif mask is None:
            if self._expects_mask:
                self._expects_mask = False
                logger.warning("This policy was trained with action masks. Without `mask=` it may take illegal actions")
            return batch, None, count
        else:
            rows = [mask] if count is None else mask
        if not isinstance(rows, Sequence | np.ndarray) or len(rows) != (count or 1):
            raise InputError(f"the action mask needs a row for each of the {count} observations")
        try:
            return batch, np.array([self._masks.read({MASK_KEY: row}, final=False) for row in rows]), count
        except ValueError as error:
            raise InputError(f"the action mask {error}") from None

    def action(self, action: Any, count: int | None) -> Batched:
        """Return the actions that go with the observations of `read`, as a batch."""
        space, rows = self._action_space, () if count is None else (count,)
        try:
            given = batch_leaves(space, action)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"the action {action!r} is not nested as {space} is") from None
        for path, leaf in space_leaves(space).items():
            if given[path].shape != (shape := (*rows, *(leaf.shape or ()))):
                raise InputError(f"the action has shape {given[path].shape}, but {leaf} needs {shape} here")
            given[path] = given[path].reshape(-1, *(leaf.shape or ()))
            if not isinstance(leaf, spaces.Box) and not all(each in leaf for each in given[path]):
                raise InputError(f"the action {action!r} is not in {space}")
        return nest_leaves(space, given.values())

    def _check(self, observation: Any) -> None:
        self._calls += 1
        if is_due(self._calls):
            self._audit.check(observation)
            while self._audit.misfits:
                logger.warning("%s", self._audit.misfits.popitem()[1])

    def _from_several(self, observations: Any) -> Batched:
        """Take a list of observations, or one that has a first axis in each part, as a vector environment gives it."""
        if isinstance(observations, list | np.ndarray) and isinstance(self._space, NESTED_SPACES):
            return self._joined(self._space, observations, ())
        batch = self._as_batch(self._space, observations, (), several=True)
        if len({len(part) for part in leaves(batch).values()}) > 1:
            raise ValueError("the parts differ in length")
        return batch

    def _joined(self, space: spaces.Space, observations: Any, keys: tuple[str, ...]) -> Batched:
        if getattr(observations, "ndim", 1) == 0 or not len(observations):
            raise ValueError("there are no observations")
        return concatenate([self._as_batch(space, each, keys) for each in observations])

    def _as_batch(self, space: spaces.Space, observation: Any, keys: tuple[str, ...], several: bool = False) -> Batched:
        if isinstance(space, spaces.Dict):
            needed = [key for key, part in space.items() if not isinstance(part, spaces.Text)]
            if not isinstance(observation, Mapping) or not all(key in observation for key in needed):
                raise InputError(f"the observation must be a dict with the keys {needed}")
            return {key: self._as_batch(space[key], observation[key], (*keys, str(key)), several) for key in needed}
        if isinstance(space, spaces.Tuple):
            if not isinstance(observation, Sequence | np.ndarray) or len(observation) != len(space):
                raise InputError(f"the observation must be a tuple of {len(space)} parts")
            return tuple(
                self._as_batch(part, observation[at], (*keys, str(at)), several) for at, part in enumerate(space)
            )
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise InputError("this is the (observation, info) pair that `reset` returns; pass only the observation")
        array, shape = np.array(observation), space.shape or ()
        if several:
            return array if array.shape[1:] == shape and array.size else self._joined(space, array, keys)
        if array.shape != shape and array.dtype == space.dtype == np.uint8 and is_picture(shape):
            raw_shape = self._raw_shapes.get("/".join(keys))
            if array.shape[1:] not in (shape, tuple(raw_shape or shape)):  # or it is a batch
                array = self._preprocessed(array, shape, raw_shape)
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
