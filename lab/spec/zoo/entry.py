"""What the upgrades of an entry's parts share."""

from typing import Any

from lab.spec.scalars import parse_number
from lab.spec.zoo.keywords import Keywords

Block = dict[str, Any]


class Entry(Keywords):
    """One environment's hyperparameters. The schedules span `budget`, if that takes the place of `n_timesteps`."""

    def __init__(self, given: Any, budget: Any = None) -> None:
        super().__init__(given)
        self.frames = int(self.number("n_timesteps"))
        if budget is not None:
            self.frames = int(Keywords({"env.max_frame": budget}).number("env.max_frame"))
        self.num_envs = self.number("n_envs", 1)
        self.policy = self.inner("policy_kwargs")
        self.notices: list[str] = []

    def scheduled(self, key: str, default: float) -> tuple[float, bool]:
        """Return the first value, and whether it falls to 0 over the budget."""
        value = self.get(key, default)
        falls = isinstance(value, str) and value.startswith("lin_")
        if (start := parse_number(str(value).removeprefix("lin_"))) is None:
            raise self.error(key, "should be a number, or lin_ and a number")
        return start, falls
