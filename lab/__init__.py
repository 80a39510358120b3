"""Spec-driven deep reinforcement learning.

result = lab.train("demo")
action = lab.load_policy(result.folder).act(observation)
"""

from importlib import import_module

TYPE_CHECKING = False  # not from `typing`: under `python -m lab`, the current folder could still supply that
if TYPE_CHECKING:
    from typing import Any

    from lab import experience
    from lab.analysis.report import write_report
    from lab.analysis.results import load_results
    from lab.experiment.api import (
        check,
        enjoy,
        evaluate,
        export,
        load_policy,
        load_spec,
        make_env,
        record,
        search,
        train,
    )
    from lab.util.errors import InputError, LabError

__all__ = [
    "InputError",
    "LabError",
    "check",
    "enjoy",
    "evaluate",
    "experience",
    "export",
    "load_policy",
    "load_results",
    "load_spec",
    "make_env",
    "record",
    "search",
    "train",
    "write_report",
]

_HOMES = {
    "InputError": "lab.util.errors",
    "LabError": "lab.util.errors",
    "load_results": "lab.analysis.results",
    "write_report": "lab.analysis.report",
}


def __getattr__(name: str) -> "Any":
    """Import on first use, so that `import lab` costs nothing and datasets need no torch."""
    if name not in __all__:
        raise AttributeError(f"module 'lab' has no attribute {name!r}")
    if name == "experience":
        return import_module("lab.experience")
    return getattr(import_module(_HOMES.get(name, "lab.experiment.api")), name)


def __dir__() -> list[str]:
    return __all__
