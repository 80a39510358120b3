"""How the rewards that were learnt from differ from the environment's.

`scale` is what they were multiplied by, and `lost` names whatever else was done, which a value cannot be rid of.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lab.runtime.state import State


def stated_units(env: Mapping[str, Any], dataset: Mapping[str, Any], return_std: float | None = None) -> State:
    """Go by a resolved spec's blocks. `return_std` is what `normalize_reward` divides by."""
    scale, clip = env.get("reward_scale"), env.get("clip_reward")
    divides = env.get("normalize_reward")
    changes = {
        f"env.reward_scale is {scale}": scale in ("sign", 0),
        "env.normalize_reward divided them by a number that this file does not hold": divides and not return_std,
        "dataset.reward_shift was added": dataset.get("reward_shift"),
        f"env.clip_reward is {clip}, which matters only if a reward went beyond that once scaled": clip is not None,
    }
    factor = 1.0 if scale in ("sign", 0, None) else scale
    return {
        "scale": factor / return_std if divides and return_std else factor,
        "lost": [change for change, applies in changes.items() if applies],
    }


def measured_units(recorded: np.ndarray, learnt: np.ndarray, shift: float) -> State:
    """Go by a dataset's rewards, which already hold `shift`, and what became of them."""
    ratios = learnt[recorded != 0] / recorded[recorded != 0]
    scale = float(np.median(ratios) if len(ratios) else 1) or 1.0
    changes = {
        "they were clipped, or only their signs were kept": not np.allclose(learnt, recorded * scale, rtol=1e-4),
        "dataset.reward_shift was added": shift,
    }
    return {"scale": scale, "lost": [change for change, applies in changes.items() if applies]}
