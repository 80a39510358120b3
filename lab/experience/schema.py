"""What a dataset's steps look like, and whether two datasets agree on it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lab.experience.episode import Episode
from lab.util.errors import InputError
from lab.util.trees import Tree, leaves, map_tree


@dataclass(frozen=True)
class Field:
    """The shape and dtype of one step's value."""

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, column: Any) -> Self:
        """The field of an array whose first axis is time."""
        return cls(tuple(column.shape[1:]), "str" if column.dtype.kind in "OSU" else column.dtype.name)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def channel_axis(self) -> int | None:
        """Where a picture of rank 3 keeps its channels (-1 or 0); None for other fields."""
        if len(self.shape) != 3 or not self.is_picture:
            return None
        return -1 if self.shape[2] <= self.shape[0] else 0

    @property
    def is_picture(self) -> bool:
        """Two sides of at least 8: grey in uint8, or with up to 16 channels, first or last, in uint8 or floats."""
        if len(self.shape) == 2:
            return self.dtype == "uint8" and min(self.shape) >= 8
        if len(self.shape) != 3 or not (self.dtype == "uint8" or self.dtype.startswith("float")):
            return False
        channels, side = sorted((self.shape[0], self.shape[2]))
        return 1 <= channels <= 16 and min(side, self.shape[1]) >= 8

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Schema:
    """Fields, nested as the observation and the action are."""

    observation: Tree
    action: Tree
    has_rewards: bool = True

    @classmethod
    def of(cls, episode: Episode) -> Self:
        observation, action = (map_tree(Field.of, tree) for tree in (episode.observations, episode.actions))
        return cls(observation, action, episode.rewards is not None)

    @property
    def fields(self) -> dict[str, Field]:
        """Every field by its path, such as `observation/arm/joints`."""
        return leaves({"observation": self.observation, "action": self.action})

    def check_same(self, name: str, other: Self, other_name: str) -> None:
        """Raise an error that names the first field on which two sources differ, and both of them."""
        if self == other:
            return
        ours, theirs = (
            {path: str(field) for path, field in schema.fields.items()}
            | ({"reward": "present"} if schema.has_rewards else {})
            for schema in (self, other)
        )
        for path in ours | theirs:
            if ours.get(path) != theirs.get(path):
                here, there = ours.get(path, "absent"), theirs.get(path, "absent")
                raise InputError(f"the schemas differ: {path} is {here} in {name} but {there} in {other_name}")
        raise InputError(f"the schemas differ: the same fields nest one way in {name} and another in {other_name}")
