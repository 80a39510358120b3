"""What the upgrades of an entry's parts share."""

from dataclasses import dataclass
from typing import Any

from lab.spec.scalars import parse_number
from lab.spec.zoo.keywords import Keywords
from lab.util.trees import map_data

Block = dict[str, Any]


@dataclass(frozen=True)
class OfBudget:
    """The frame at which a schedule ends, left open since a variant or `--set` may change the budget."""

    share: float
    n_timesteps: int


def with_budget(spec: Block) -> Block:
    """Settle each `OfBudget`, now that the budget is known. If that is no number, the schema will say so."""
    env = spec.get("env")
    budget = parse_number(str(env.get("max_frame"))) if isinstance(env, dict) else None

    def settle(value: Any) -> Any:
        if not isinstance(value, OfBudget):
            return value
        return round(value.share * (budget if budget and 0 < budget < 2**63 else value.n_timesteps))

    return map_data(settle, spec)


class Entry(Keywords):
    """One environment's hyperparameters."""

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self.frames = int(self.number("n_timesteps"))
        self.num_envs = self.number("n_envs", 1)
        self.policy = self.inner("policy_kwargs")
        self.notices: list[str] = []

    def of_budget(self, share: float = 1.0) -> OfBudget:
        return OfBudget(share, self.frames)

    def scheduled(self, key: str, default: float) -> tuple[float, bool]:
        """Return the first value, and whether it falls to 0 over the budget."""
        value = self.get(key, default)
        falls = isinstance(value, str) and value.startswith("lin_")
        if (start := parse_number(str(value).removeprefix("lin_"))) is None:
            raise self.error(key, "should be a number, or lin_ and a number")
        return start, falls
