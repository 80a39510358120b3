"""What a probe shows to be wrong with an environment. Each finding names the part and the cure."""

from collections.abc import Collection, Iterator

import numpy as np
from gymnasium import spaces

from lab.env.checking.probe import Probe, Range
from lab.env.normalisers import EPSILON
from lab.env.spaces import space_leaves
from lab.env.spaces.audit import field_name
from lab.env.spaces.masks import MASK_KEY

# Networks start out suited to numbers near 1. Beyond these, default settings stop learning.
LARGE = 30.0  # a root mean square
SMALL = 0.005  # a whole range
DROWNED = SMALL * EPSILON**0.5  # a range that is still small when normalised
ROUNDING = 1e-9
ENOUGH_STEPS = 100  # to say that something stays small, or never happens
LARGEST_CODE = 32
NAMED_FEATURES = 64  # a longer array is a board or a one-hot code, whose cells may well stay empty

# Parts of the errors that such an environment causes.
_SIGNS_OF_OLD_GYM = (
    "from reset, where Gymnasium's API has",
    "reset() got an unexpected keyword argument 'seed'",
    "(expected 5, got 4)",
    "must inherit from the gymnasium.Env class",
)


def old_api_advice(error: BaseException) -> str:
    """Return a sentence to add to the error's message, if it comes of the old Gym API."""
    if not any(sign in str(error) for sign in _SIGNS_OF_OLD_GYM):
        return ""
    return (
        ". This looks like the old Gym API: derive from gymnasium.Env, let reset(self, *, seed=None, options=None) "
        "return (observation, info), and let step return (observation, reward, terminated, truncated, info)"
    )


def span(low: np.ndarray | list[float], high: np.ndarray | list[float]) -> str:
    return f"{np.min(low):.4g} to {np.max(high):.4g}"


def badly_scaled_features(probe: Probe, images: Collection[str]) -> list[str]:
    """Describe each part that a network sees as it is, and whose numbers are far from 1."""
    found = []
    for path, (_, seen) in _boxes(probe).items():
        width = seen.high - seen.low
        small = (width > ROUNDING) & (width < SMALL) & (len(probe.rewards) >= ENOUGH_STEPS)
        if path not in images and (wrong := (seen.size > LARGE) | small).any():
            found.append(f"{_features(path, wrong)} runs from {span(seen.low[wrong], seen.high[wrong])}")
    return found


def badly_scaled_rewards(probe: Probe) -> str | None:
    """A small cost that is the same on every step says nothing of the prize that random play has missed."""
    rewards = np.array(probe.rewards)
    small = np.ptp(rewards) > 0 and abs(rewards).max() < SMALL and len(rewards) >= ENOUGH_STEPS
    return f"rewards run from {span(rewards, rewards)}" if small or np.mean(rewards**2) > LARGE**2 else None


def features_beyond_normalising(probe: Probe, images: Collection[str]) -> Iterator[str]:
    """The normaliser leaves pictures alone, and its epsilon drowns the smallest ranges."""
    for path, (space, seen) in _boxes(probe).items():
        width = seen.high - seen.low
        if path in images:
            wrong = np.full(width.shape, space.high.max() != 255 and np.mean(seen.size**2) > LARGE**2)
        else:
            wrong = (width > ROUNDING) & (width < DROWNED) & (len(probe.rewards) >= ENOUGH_STEPS)
        if wrong.any():
            yield (
                f"{_features(path, wrong)} runs from {span(seen.low[wrong], seen.high[wrong])}, a scale too far from 1 "
                "to learn from, which env.normalize_obs cannot cure: rescale it in the environment"
            )


def outside_space(probe: Probe) -> Iterator[str]:
    yield from probe.misfits.values()
    for path, (space, seen) in _boxes(probe).items():
        last = probe.ends.get(path, seen)
        low, high = np.minimum(seen.low, last.low), np.maximum(seen.high, last.high)
        beyond = [(low, space.low, np.less), (high, space.high, np.greater)]
        wrong = np.any([past(value, bound) & ~np.isclose(value, bound) for value, bound, past in beyond], axis=0)
        if wrong.any() and field_name(path) not in probe.misfits:
            yield (
                f"{_features(path, wrong)} runs from {span(low[wrong], high[wrong])}, outside its space "
                f"{space}: widen the bounds, or clip the values"
            )


def ignored_seed(probe: Probe) -> Iterator[str]:
    if probe.follows_seed is False:
        yield (
            "reset ignores its seed: the same seed and actions gave another episode, so runs cannot be repeated or "
            "resumed exactly. Call super().reset(seed=seed), and draw every random number from self.np_random"
        )


def constant_features(probe: Probe, images: Collection[str]) -> Iterator[str]:
    for path, seen in probe.parts.items():
        fixed = seen.high - seen.low <= ROUNDING
        each_counts = fixed.ndim == 1 and fixed.size <= NAMED_FEATURES and path not in images
        if path != MASK_KEY and len(probe.rewards) >= ENOUGH_STEPS and (fixed.any() if each_counts else fixed.all()):
            yield (
                f"{_features(path, fixed)} was constant over {len(probe.rewards):,} random steps. If it should "
                "change, see that step updates it; if it never does, leave it out"
            )


def small_codes(probe: Probe, images: Collection[str]) -> Iterator[str]:
    for path, (space, seen) in _boxes(probe).items():
        harmless = 0 if path in images else 1  # one-hot codes, seen as they are
        if len(space.shape) > 1 and space.high.max(initial=0) == 255 and harmless < seen.high.max() <= LARGEST_CODE:
            yield (
                f"{field_name(path)} is declared as a picture, up to 255, but holds small codes "
                f"({span(seen.low, seen.high)}), which a convolutional network would divide by 255 and see as black. "
                "Give the Box its true upper bound, or one-hot encode the codes"
            )


def endless_episodes(probe: Probe) -> Iterator[str]:
    if not probe.episodes and len(probe.rewards) >= ENOUGH_STEPS:
        yield (
            f"no episode ended in {len(probe.rewards):,} steps, and there is no time limit. If episodes never end, "
            "training has no return to report: set env.max_t, or return truncated=True from step"
        )


def _boxes(probe: Probe) -> dict[str, tuple[spaces.Box, Range]]:
    leaves = space_leaves(probe.observation_space).items()
    return {path: (leaf, probe.parts[path]) for path, leaf in leaves if isinstance(leaf, spaces.Box)}


def _features(path: str, flags: np.ndarray, most: int = 8) -> str:
    """Name a part, and the flagged positions if they are only some of a row."""
    if flags.ndim != 1 or flags.all():
        return field_name(path)
    indices = np.flatnonzero(flags)
    return f"{field_name(path)}[{', '.join(map(str, indices[:most]))}{', ...' if len(indices) > most else ''}]"
