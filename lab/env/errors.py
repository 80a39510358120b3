"""An environment's failures."""

from lab.util.errors import LabError


class EnvError(LabError):
    """An environment raised, hung, died or broke Gymnasium's rules."""


class SubEnvError(Exception):
    """What went wrong with one environment of a vector. The collector, which knows the frame, makes it an EnvError."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def at(self, frame: int, label: str, when: str = "") -> EnvError:
        return EnvError(f"At frame {frame}{when}, {label} (environment {self.index}) {self.problem}")


def hang_message(seconds: float) -> str:
    return f"hung: it gave no answer for {seconds:g} s (env.step_timeout sets that limit)"
