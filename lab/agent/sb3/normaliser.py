"""A pickled `VecNormalize`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lab.agent.observations import Observations
from lab.agent.sb3.pickles import Inert, as_array, describe
from lab.env.normalisers import EPSILON
from lab.runtime.state import State
from lab.util.errors import InputError


@dataclass(frozen=True)
class Moments:
    count: float
    mean: np.ndarray
    variance: np.ndarray  # with the epsilon that was added to it

    @classmethod
    def of(cls, saved: Inert, epsilon: float) -> Self:
        count, mean, variance = (as_array(saved.state[key]) for key in ("count", "mean", "var"))
        if not (np.isfinite([*count, *mean]).all() and mean.shape == variance.shape and (variance + epsilon > 0).all()):
            raise ValueError("its statistics are not finite")
        return cls(count.item(), mean, variance + epsilon)


@dataclass(frozen=True)
class VecNormalize:
    settings: dict[str, Any]  # as RL Zoo's `normalize` takes them
    observations: dict[str, Moments]  # by the key of a Dict's part, or else by ""
    return_std: float

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            saved = describe(path.read_bytes()).state
            epsilon = as_array(saved["epsilon"]).item()
            flags = {key: bool(saved[key]) for key in ("norm_obs", "norm_reward")}
            limits = {key: as_array(saved[key]).item() for key in ("clip_obs", "clip_reward")}
            parts = saved["obs_rms"] if flags["norm_obs"] else {}
            parts = parts if isinstance(parts, dict) else {"": parts}
            return cls(
                flags | {key: min(limit, float(np.finfo(np.float32).max)) for key, limit in limits.items()},
                {key: Moments.of(each, epsilon) for key, each in parts.items()},
                math.sqrt(Moments.of(saved["ret_rms"], epsilon).variance.item()),
            )
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise InputError(f"{path} is not what `VecNormalize.save` writes. Nothing in it was run") from None

    def state_for(self, observations: Observations) -> State:
        """Return the statistics as `ObservationNormaliser` holds them."""
        if observations.images:
            raise InputError("the normaliser standardises pictures, which the lab does not")
        held = {key: len(each.mean) for key, each in self.observations.items()}
        needed = {key: leaf.size for key, leaf in observations.vectors.items()}
        if held != needed:
            there, here = (sizes.get("", sizes) for sizes in (held, needed))
            raise InputError(f"the normaliser has statistics of {there} features, and one observation has {here}")
        parts = [self.observations[key] for key in needed]
        count = max(round(parts[0].count), 1)
        variance = np.concatenate([each.variance for each in parts]) - EPSILON
        return {"count": count, "mean": np.concatenate([each.mean for each in parts]), "squares": variance * count}
