"""Values that change as training goes on. `progress` runs from 0 to 1."""

import math

_RATE = 0.9
_RATE_PERIODS = 20
_WAVES = 30


def linear_decay(start: float, end: float, progress: float) -> float:
    return start + progress * (end - start)


def rate_decay(start: float, end: float, progress: float) -> float:
    """Shrink by a tenth in each twentieth of the way, never below `end`."""
    return max(end, start * _RATE ** (_RATE_PERIODS * progress))


def periodic_decay(start: float, end: float, progress: float) -> float:
    """Swing between `end` and a ceiling that falls linearly from `start`."""
    return end + (start - end) * (1 - progress) * (1 + math.cos(2 * math.pi * _WAVES * progress)) / 2


def cosine_decay(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
