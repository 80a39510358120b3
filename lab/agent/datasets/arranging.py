"""Giving a table's columns the structure of the agent's spaces."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from gymnasium import Space, spaces

from lab.experience.episode import Episode
from lab.experience.legend import Legend
from lab.experience.spaces import map_space
from lab.util.errors import InputError
from lab.util.trees import Tree, fill, leaves


def arrangement(legend: Legend, observation_space: Space, action_space: Space) -> Callable[[Episode], Episode]:
    """A Dict's parts take the columns that bear their names, and any other space takes them in order."""
    observations = _arranging(legend.observation, observation_space, "observation")
    actions = _arranging(legend.action, action_space, "action")
    return lambda episode: replace(
        episode, observations=observations(episode.observations), actions=actions(episode.actions)
    )


def _arranging(widths: dict[str, int], space: Space, role: str) -> Callable[[Tree], Tree]:
    template = map_space(lambda part: part, space)
    parts = {path: part for path, part in leaves(template).items() if not isinstance(part, spaces.Text)}
    sizes = {path: math.prod(part.shape or ()) for path, part in parts.items()}
    indices = _by_name(widths, list(parts), role) if isinstance(space, spaces.Dict) else _in_order(sizes)
    if sum(widths.values()) != sum(sizes.values()) or any(len(indices[path]) != sizes[path] for path in parts):
        raise InputError(f"dataset.columns: the {role}'s columns, {', '.join(widths)}, do not fill {space}")

    def arrange(tree: Tree) -> Tree:
        flat = np.hstack([column.reshape(len(column), -1) for column in leaves(tree).values()])
        values = {path: _as_values_of(part, flat[:, indices[path]]) for path, part in parts.items()}
        return fill(template, dict.fromkeys(leaves(template), np.full(len(flat), "")) | values)

    return arrange


def _as_values_of(space: Space, flat: np.ndarray) -> np.ndarray:
    """Fractions are left as they are, to be refused where whole numbers belong."""
    values = flat.reshape(len(flat), *(space.shape or ()))
    return values.astype(space.dtype) if np.dtype(space.dtype).kind == "f" else values


def _in_order(sizes: dict[str, int]) -> dict[str, list[int]]:
    edges = pairwise(accumulate(sizes.values(), initial=0))
    return {path: [*range(*ends)] for path, ends in zip(sizes, edges, strict=True)}


def _by_name(widths: dict[str, int], paths: list[str], role: str) -> dict[str, list[int]]:
    """`joints` takes `Joints`, `joints_0`, `joints (rad)` and `obs.joints`, unless a longer name fits them too."""
    indices: dict[str, list[int]] = {path: [] for path in paths}
    for name, own in _in_order(widths).items():
        fitting = [path for path in paths if _words(path) in _words(name)]
        if not fitting:
            raise InputError(
                f"dataset.columns: the {role} is a Dict, and the column {name!r} is named after none of its parts "
                f"({', '.join(paths)})"
            )
        indices[max(fitting, key=len)] += own
    return indices


def _words(name: str) -> str:
    words = re.findall(r"[^\W\d_]+|\d+|[%$€£]", name.casefold())
    return f" {' '.join(words)} "
