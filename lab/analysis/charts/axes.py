"""A chart's axes: their ranges, their ticks, and how numbers are formatted."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lab.results.folder import is_number

MAX_CHOICES = 4  # so few numbers are spaced evenly, as 0.9, 0.99 and 0.999 need to be
LOG_SPAN = 30  # positive values that differ by this factor go on a logarithmic axis


def tick_label(value: float) -> str:
    """Format a round number briefly: 250, 20k, 1.5M, 3e-4."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1e3:
            return f"{value / size:.6g}{letter}"
    if 0 < abs(value) < 1e-3:
        digits, exponent = f"{value:.4e}".split("e")
        return f"{float(digits):g}e{int(exponent)}"
    return f"{value + 0:.6g}"


def value_label(value: Any) -> str:
    """Format a value of a spec."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


@dataclass(frozen=True)
class Axis:
    """A range and its labelled ticks. On a logarithmic axis all positions are powers of ten."""

    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def linear(cls, values: np.ndarray, margin: float = 0.05, ticks: int = 6) -> "Axis":
        known = values[np.isfinite(values)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        span = high - low
        pad = span * margin if span > 1e-5 * abs(high) else abs(high) / 10 or 1
        low, high = low - pad, high + pad
        rough = (high - low) / ticks
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 2.5, 5, 10, 20) if size * power >= rough)
        marks = [index * step for index in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
        return cls(low, high, {mark: tick_label(mark) for mark in marks})

    def fraction(self, values: Any) -> np.ndarray:
        """Return how far along the axis values lie, from 0 to 1."""
        return (np.asarray(values, dtype=float) - self.low) / (self.high - self.low)


def parameter_axis(values: Sequence[Any]) -> tuple[Axis, np.ndarray]:
    """Return an axis that suits a searched parameter's values, and each value's position on it."""
    if not all(map(is_number, values)):
        return _choice_axis(values, sorted(set(map(value_label, values))))
    if len(set(values)) <= MAX_CHOICES:
        return _choice_axis(values, [value_label(value) for value in sorted(set(values))])
    numbers = np.array(values, dtype=float)
    if numbers.min() <= 0 or numbers.max() < LOG_SPAN * numbers.min():
        return Axis.linear(numbers, 0.08, ticks=5), numbers
    powers = np.log10(numbers)
    span = Axis.linear(powers, 0.08)
    exponents = range(math.floor(span.low), math.ceil(span.high) + 1, math.ceil((span.high - span.low) / 6))
    marks = [size * 10.0**exponent for exponent in exponents for size in ((1, 3) if len(exponents) < 6 else (1,))]
    ticks = {math.log10(mark): tick_label(mark) for mark in marks if span.low <= math.log10(mark) <= span.high}
    return Axis(span.low, span.high, ticks), powers


def _choice_axis(values: Sequence[Any], names: Sequence[str]) -> tuple[Axis, np.ndarray]:
    """Give each choice a column, spreading a crowd of dots sideways so that they do not hide one another."""
    columns = {name: index for index, name in enumerate(dict.fromkeys(names))}
    count = max(len(columns), 1)
    ticks = {float(index): shortened(name, max(4, 44 // count)) for name, index in columns.items()}
    positions = np.array([columns.get(value_label(value), np.nan) for value in values], dtype=float)
    if len(values) > 4 * count:
        positions += np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
    return Axis(-0.5, count - 0.5, ticks), positions
