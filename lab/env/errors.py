"""The error for an environment that lets a run down."""

from lab.util.errors import LabError


class EnvError(LabError):
    """An environment raised, hung, died or broke Gymnasium's rules."""


def hang_message(seconds: float) -> str:
    return f"hung: it gave no answer for {seconds:g} s (env.step_timeout sets that limit)"
