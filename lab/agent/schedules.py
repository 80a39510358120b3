"""Settings that are functions of the frame count, and so need no state of their own."""

from bisect import bisect_right
from typing import Any, Literal, Self

from pydantic import model_validator

from lab.maths import schedules
from lab.spec.config import Config, Count, Fraction, NonNegative, Positive, PositiveCount

_DECAYS = {
    "linear_decay": schedules.linear_decay,
    "rate_decay": schedules.rate_decay,
    "periodic_decay": schedules.periodic_decay,
}


class Schedule(Config):
    """A value that moves from `start_val` to `end_val` between two frames. A plain number stands for a constant."""

    name: Literal["no_decay", "linear_decay", "rate_decay", "periodic_decay"] = "linear_decay"
    """The shape of the change."""
    start_val: NonNegative
    """The value up to `start_step`."""
    end_val: NonNegative | None = None
    """The value from `end_step` on, and always under `no_decay`. Without it the value is constant."""
    start_step: Count = 0
    """The frame at which the change starts."""
    end_step: Count | None = None
    """The frame at which the change ends."""

    @model_validator(mode="before")
    @classmethod
    def _read_constant(cls, raw: Any) -> Any:
        return raw if isinstance(raw, dict | Schedule) else {"name": "no_decay", "start_val": raw}

    @model_validator(mode="after")
    def _check_span(self) -> Self:
        changes = self.name != "no_decay" and self.end_val is not None
        if changes and (self.end_step is None or self.end_step < self.start_step):
            raise ValueError(f"{self.name} needs an end_step of at least start_step ({self.start_step})")
        if self.name == "rate_decay" and self.end_val is not None and self.end_val > self.start_val:
            raise ValueError("rate_decay only shrinks, so end_val cannot be above start_val; use linear_decay")
        return self

    def at(self, frame: int) -> float:
        if self.end_val is None:
            return self.start_val
        if self.name == "no_decay" or self.end_step is None or frame >= self.end_step:
            return self.end_val
        if frame <= self.start_step:
            return self.start_val
        progress = (frame - self.start_step) / (self.end_step - self.start_step)
        return _DECAYS[self.name](self.start_val, self.end_val, progress)


def constant(value: float) -> Schedule:
    return Schedule(name="no_decay", start_val=value)


_SCHEDULER_NEEDS = {
    "LinearToZero": "frame",
    "LinearToMin": "frame",
    "CosineToMin": "frame",
    "StepLR": "step_size",
    "MultiStepLR": "milestones",
    "ExponentialLR": "gamma",
}


class LearningRateSchedule(Config):
    """A factor on the optimiser's learning rate. All steps count frames."""

    name: Literal["LinearToZero", "LinearToMin", "CosineToMin", "StepLR", "MultiStepLR", "ExponentialLR"]
    """The shape of the change."""
    frame: PositiveCount | None = None
    """The frame at which a linear or cosine fall ends."""
    min_factor: Fraction = 0.0
    """The factor that a linear or cosine fall ends at."""
    step_size: PositiveCount | None = None
    """StepLR: frames between cuts."""
    milestones: list[Count] | None = None
    """MultiStepLR: the frames of the cuts."""
    gamma: Positive = 0.1
    """The factor of each cut; ExponentialLR cuts at every frame."""

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        key = _SCHEDULER_NEEDS[self.name]
        if key not in self.model_fields_set or getattr(self, key) is None:
            raise ValueError(f"{self.name} needs `{key}`")
        if self.name == "ExponentialLR" and self.gamma > 1:
            raise ValueError("ExponentialLR multiplies by gamma at every frame, so it cannot be above 1")
        return self

    def factor(self, frame: int) -> float:
        if self.name == "ExponentialLR":
            return self.gamma**frame
        if self.name == "StepLR" and self.step_size:
            return self.gamma ** (frame // self.step_size)
        if self.name == "MultiStepLR":
            return self.gamma ** bisect_right(sorted(self.milestones or []), frame)
        decay = schedules.cosine_decay if self.name == "CosineToMin" else schedules.linear_decay
        return decay(1.0, self.min_factor, min(1.0, frame / (self.frame or 1)))
