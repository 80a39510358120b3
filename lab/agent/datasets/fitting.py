"""Whether a dataset's observations and actions fit the agent's spaces."""

import logging
import math
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.spaces import choice_counts
from lab.env.wrappers.preprocessing import Transform, fit_picture
from lab.experience.dataset import Dataset
from lab.experience.schema import Field
from lab.experience.spaces import box, combine_spaces, map_space, space_fields
from lab.util.errors import InputError
from lab.util.trees import Tree, fill, leaves, map_tree

logger = logging.getLogger(__name__)

_ROOT, _ACTION = "observation", "the action"


def fit_observations(fields: Tree, space: Space, env: EnvConfig | None) -> Transform:
    """Return what turns an episode's observations into values of `space`, or refuse them. Text need not match."""
    if texts := [path for path, field in leaves(fields, _ROOT).items() if field.dtype == "str"]:
        logger.warning("Networks cannot read text, so the data's %s is left out", ", ".join(texts))
    found, wanted = _numbers(fields), _numbers(space_fields(space))
    transforms = {}
    for path in found | wanted:
        if path in found and path in wanted and _alike(found[path], wanted[path]):
            continue
        if env and path in found and path in wanted and (transform := _from_raw(path, found[path], wanted[path], env)):
            logger.info("The data's %s, %s, is preprocessed as the environment's is", path, found[path])
            transforms[path] = transform
        else:
            raise _mismatch(path, found.get(path, "absent"), wanted.get(path, "absent"))

    def prepare(observations: Any) -> Any:
        columns = leaves(observations, _ROOT)
        prepared = {path: np.stack(list(map(transform, columns[path]))) for path, transform in transforms.items()}
        return fill(observations, columns | prepared, _ROOT)

    return prepare


def own_action_space(dataset: Dataset, clipping: tuple[float, float] | None) -> Space:
    """Return the space to act in where there is no environment, and state it if it is only inferred."""
    space = dataset.action_space
    if dataset.stores_action_space:
        return space
    if clipping:
        space = combine_spaces(map_space(partial(_clipped, clipping=clipping), space))
    logger.warning("Neither the data nor an `env` gives an action space, so new sessions take it to be %s", space)
    return space


def _clipped(space: Space, clipping: tuple[float, float]) -> Space:
    if not isinstance(space, spaces.Box):
        return space
    return box(space_fields(space), space.low.clip(*clipping), space.high.clip(*clipping))


def first_action_space(dataset: Dataset) -> Space:
    """Return the space that version 1 inferred: bounds even about 0, and a column of choices as MultiDiscrete."""
    space, field = dataset.action_space, dataset.schema.action
    if dataset.stores_action_space:
        return space
    if isinstance(space, spaces.Discrete) and field.shape:
        return spaces.MultiDiscrete([space.n], dtype=field.dtype, start=[space.start])
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        reach = np.abs([space.low, space.high]).max(axis=0, initial=1)
        return box(field, -reach, reach)
    return space


def check_action_space(dataset: Dataset, space: Space) -> None:
    """The values are checked as they are read. A space that was stored must agree too."""
    fields, parts = leaves(dataset.schema.action, _ACTION), _action_parts(space)
    if fields.keys() != parts.keys():
        raise _mismatch(_ACTION, map_tree(str, dataset.schema.action), space)
    stored = _action_parts(dataset.action_space) if dataset.stores_action_space else {}
    for path, part in parts.items():
        _check_action_part(path, fields[path], stored.get(path), part)


def _action_parts(space: Space) -> dict[str, Space]:
    return leaves(map_space(lambda part: part, space), _ACTION)


def _check_action_part(path: str, field: Field, stored: Space | None, space: Space) -> None:
    if field.dtype == "str" or field.size != math.prod(space.shape or ()):
        raise _mismatch(path, field, space)
    if stored is None:
        if isinstance(space, spaces.Box) and space.dtype.kind == "f" and np.dtype(field.dtype).kind != "f":
            raise _mismatch(path, field, space)
        return
    if isinstance(stored, spaces.Box) and isinstance(space, spaces.Box):
        agree = not stored.is_bounded() or _same_units(stored, space)
    else:
        agree = choice_counts(stored) == choice_counts(space)
    if not agree:
        raise _mismatch(path, stored, space)


def _same_units(stored: spaces.Box, space: spaces.Box) -> bool:
    """Narrower bounds will do, since a conversion stores those that it infers. But [-1, 1] means rescaled actions."""
    there, here = (np.stack([each.low.ravel(), each.high.ravel()]) for each in (stored, space))
    inside = (there[0] >= here[0]).all() and (there[1] <= here[1]).all()
    return bool(np.allclose(there, here) or (inside and not (there == [[-1], [1]]).all()))


def _numbers(fields: Tree) -> dict[str, Field]:
    return {path: field for path, field in leaves(fields, _ROOT).items() if field.dtype != "str"}


def _alike(found: Field, wanted: Field) -> bool:
    """Formats differ in the width of their numbers and in axes of length 1, but pictures must be just the same."""
    if wanted.is_picture:
        return found.shape == wanted.shape and (found.dtype == "uint8") == (wanted.dtype == "uint8")
    return [n for n in found.shape if n != 1] == [n for n in wanted.shape if n != 1]


def _from_raw(path: str, found: Field, wanted: Field, env: EnvConfig) -> Transform | None:
    """Return the environment's preprocessing, if the data's pictures are those that it starts from."""
    if not found.dtype == wanted.dtype == "uint8":
        return None
    with make_env(env.model_copy(update={"image_crop": None, "image_downsize": None, "grayscale": False})) as raw:
        if found != leaves(space_fields(raw.observation_space), _ROOT).get(path):
            return None
    return partial(fit_picture, shape=wanted.shape, margins=env.image_crop)


def _mismatch(what: str, found: object, wanted: object) -> InputError:
    return InputError(f"the dataset does not fit the environment: {what} is {found} in the data, but {wanted} in env")
